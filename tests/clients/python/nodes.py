"""A private cluster for a test, which can kill and restart its nodes."""

import http.client
import json
import os
import random
import socket
import subprocess
import tempfile
import time

TIMEOUT_SECONDS = 120


def free_addresses(count):
    """Returns unused loopback addresses.

    The ports are below the ephemeral range, so that no outgoing connection can take the
    port of a node that is down.
    """
    found = []
    for port in random.sample(range(10000, 30000), 1000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        found.append(f"127.0.0.1:{port}")
        if len(found) == count:
            return found
    raise RuntimeError("no free ports")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.01)


class Cluster:
    def __init__(self, count):
        addresses = free_addresses(2 * count)
        self.http, self.transport = addresses[:count], addresses[count:]
        self.data = tempfile.TemporaryDirectory(prefix="pawl-")
        self.processes = {}
        for node in range(count):
            self.start(node)

    def start(self, node):
        members = ",".join(f"n{n}={it}" for n, it in enumerate(self.transport))
        command = [os.environ["PAWL"], "node", "--supervised", "--name", f"n{node}"]
        command += ["--http", self.http[node], "--transport", self.transport[node]]
        command += ["--data", f"{self.data.name}/n{node}", "--initial-cluster", members]
        self.processes[node] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
        )

    def kill(self, node):
        with self.processes.pop(node) as process:
            process.kill()

    def close(self):
        for node in list(self.processes):
            self.kill(node)
        self.data.cleanup()

    def send(self, method, path, body=None, headers=None, node=0):
        connection = http.client.HTTPConnection(self.http[node])
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        finally:
            connection.close()

    def wait_until_green(self):
        path = f"/_cluster/health?wait_for_status=green&wait_for_nodes={len(self.http)}"

        def is_green():
            try:
                return all(
                    self.send("GET", path, node=n)[0] == 200 for n in self.processes
                )
            except OSError:
                return False

        wait_until(is_green)
