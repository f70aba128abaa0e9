"""Tests that writes through docs/examples/idempotent.py count once when they are resent.

Set JS_CLIENT to a JavaScript client's package to test idempotent.mjs instead.
Set PLAIN=1 to run KilledNodesTest without either helper, which shows the miscount.
"""

import json
import os
import subprocess
import sys
import threading
import unittest
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from nodes import TIMEOUT_SECONDS, Cluster, wait_until

CLIENTS = Path(__file__).parents[1]
if package := os.environ.get("JS_CLIENT"):
    WRITER = ["node", CLIENTS / "javascript/writer.js", package]
else:
    WRITER = [sys.executable, "-S", CLIENTS / "python/writer.py"]


class ClusterTest(unittest.TestCase):
    @classmethod
    def start_cluster(cls, count):
        cls.cluster = Cluster(count)
        cls.addClassCleanup(cls.cluster.close)
        cls.cluster.wait_until_green()

    def new_counter(self):
        self.index = f"resend-{uuid.uuid4()}"
        status, _ = self.cluster.send("PUT", f"/{self.index}/_doc/1", '{"n":0}')
        self.assertEqual(status, 201)

    def counter(self):
        return self.cluster.send("GET", f"/{self.index}/_source/1")[1].get("n")

    def start_writer(self, addresses, operation, count, mode):
        urls = ",".join(f"http://{address}" for address in addresses)
        writer = subprocess.Popen(
            [*WRITER, urls, self.index, operation, str(count), mode]
        )
        self.addCleanup(writer.kill)
        return writer


class KilledNodesTest(ClusterTest):
    def test_ten_thousand_increments_count_exactly(self):
        self.start_cluster(3)
        self.new_counter()
        mode = "plain" if os.environ.get("PLAIN") else "keyed"
        kills_under_load = 0
        for step, operation in enumerate(
            ["update", "bulk", "update", "bulk", "update"]
        ):
            goal = self.counter() + 200
            writer = self.start_writer(self.cluster.http, operation, 2000, mode)
            wait_until(
                lambda w=writer, n=goal: self.counter() >= n or w.poll() is not None
            )
            self.cluster.kill(step % 3)
            kills_under_load += writer.poll() is None
            self.cluster.start(step % 3)
            self.assertEqual(writer.wait(2 * TIMEOUT_SECONDS), 0)
            self.cluster.wait_until_green()
        self.assertEqual(self.counter(), 10_000)
        self.assertGreater(kills_under_load, 0)


class Proxy(BaseHTTPRequestHandler):
    """Forwards requests to a node, and injects a fault into each of the first responses.

    Each entry of the server's `faults` either drops a response or replaces it with an
    error of that status. In a bulk response, only the last item is replaced.
    """

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, response = self.server.cluster.send(
            self.command, self.path, body, dict(self.headers)
        )
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "drop":
            return
        if fault:
            error_types = {
                500: "write_outcome_unknown_exception",
                429: "circuit_breaking_exception",
            }
            failure = {"status": fault, "error": {"type": error_types[fault]}}
            if "items" in response:
                next(iter(response["items"][-1].values())).update(failure)
                response["errors"] = True
            else:
                status, response = fault, failure
        encoded = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(encoded)))
        self.send_header("x-elastic-product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(encoded)

    do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass


class LostResponseTest(ClusterTest):
    @classmethod
    def setUpClass(cls):
        cls.start_cluster(1)
        cls.proxy = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
        cls.proxy.cluster = cls.cluster
        threading.Thread(target=cls.proxy.serve_forever, daemon=True).start()
        cls.addClassCleanup(cls.proxy.server_close)
        cls.addClassCleanup(cls.proxy.shutdown)

    def write(self, operation, faults, mode):
        """Returns the counter and the number of documents after one call."""
        self.new_counter()
        self.proxy.faults = list(faults)
        address = f"127.0.0.1:{self.proxy.server_port}"
        writer = self.start_writer([address], operation, 1, mode)
        self.assertEqual(writer.wait(TIMEOUT_SECONDS), 0)
        self.assertEqual(self.proxy.faults, [])
        _, response = self.cluster.send("GET", f"/{self.index}/_count")
        return self.counter(), response["count"]

    def test_a_client_without_keys_counts_twice(self):
        self.assertEqual(self.write("update", ["drop"], "plain"), (2, 1))

    def test_each_kind_of_write_is_applied_once_and_succeeds(self):
        expected = {
            "update": (1, 1),
            "bulk": (1, 1),
            "by_query": (1, 1),
            "index": (0, 2),
            "create": (0, 2),
            "delete": (None, 0),
            "mixed": (1, 2),
            "atomic": (1, 2),
            "transaction": (1, 1),
        }
        for operation, state in expected.items():
            with self.subTest(operation):
                faults = ["drop", 500, 429]
                self.assertEqual(self.write(operation, faults, "keyed"), state)


if __name__ == "__main__":
    unittest.main()
