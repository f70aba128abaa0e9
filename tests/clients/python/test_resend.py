"""Writes through docs/examples/idempotent.py count once when their answers are lost.

With JS_CLIENT set to a JavaScript client's package, the same for idempotent.mjs.
With PLAIN=1, KilledNodesTest runs without either, to show the miscount.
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

from nodes import PATIENCE_SECONDS, Nodes, until

CLIENTS = Path(__file__).parents[1]
if package := os.environ.get("JS_CLIENT"):
    WRITER = ["node", CLIENTS / "javascript/writer.js", package]
else:
    WRITER = [sys.executable, "-S", CLIENTS / "python/writer.py"]


class ClusterTest(unittest.TestCase):
    @classmethod
    def start_nodes(cls, count):
        cls.nodes = Nodes(count)
        cls.addClassCleanup(cls.nodes.close)
        cls.nodes.wait_until_green()

    def new_counter(self):
        self.index = f"resend-{uuid.uuid4()}"
        status, _ = self.nodes.send("PUT", f"/{self.index}/_doc/1", '{"n":0}')
        self.assertEqual(status, 201)

    def counter(self):
        return self.nodes.send("GET", f"/{self.index}/_source/1")[1].get("n")

    def start_writer(self, addresses, operation, count, mode):
        urls = ",".join(f"http://{address}" for address in addresses)
        writer = subprocess.Popen(
            [*WRITER, urls, self.index, operation, str(count), mode]
        )
        self.addCleanup(writer.kill)
        return writer


class KilledNodesTest(ClusterTest):
    def test_ten_thousand_increments_count_exactly(self):
        self.start_nodes(3)
        self.new_counter()
        mode = "plain" if os.environ.get("PLAIN") else "keyed"
        kills_under_load = 0
        for turn, operation in enumerate(
            ["update", "bulk", "update", "bulk", "update"]
        ):
            goal = self.counter() + 200
            writer = self.start_writer(self.nodes.http, operation, 2000, mode)
            until(lambda w=writer, n=goal: self.counter() >= n or w.poll() is not None)
            self.nodes.kill(turn % 3)
            kills_under_load += writer.poll() is None
            self.nodes.start(turn % 3)
            self.assertEqual(writer.wait(2 * PATIENCE_SECONDS), 0)
            self.nodes.wait_until_green()
        self.assertEqual(self.counter(), 10_000)
        self.assertGreater(kills_under_load, 0)


class Proxy(BaseHTTPRequestHandler):
    """Passes requests on to a node, and spoils the first answers as `faults` says."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        status, answer = self.server.nodes.send(
            self.command, self.path, body, dict(self.headers)
        )
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "drop":
            return
        if fault:
            kind = {
                500: "write_outcome_unknown_exception",
                429: "circuit_breaking_exception",
            }
            failure = {"status": fault, "error": {"type": kind[fault]}}
            if "items" in answer:
                next(iter(answer["items"][-1].values())).update(failure)
                answer["errors"] = True
            else:
                status, answer = fault, failure
        encoded = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(encoded)))
        self.send_header("x-elastic-product", "Elasticsearch")
        self.end_headers()
        self.wfile.write(encoded)

    do_POST = do_PUT = do_DELETE = forward

    def log_message(self, *_):
        pass


class LostAnswerTest(ClusterTest):
    @classmethod
    def setUpClass(cls):
        cls.start_nodes(1)
        cls.proxy = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
        cls.proxy.nodes = cls.nodes
        threading.Thread(target=cls.proxy.serve_forever, daemon=True).start()
        cls.addClassCleanup(cls.proxy.server_close)
        cls.addClassCleanup(cls.proxy.shutdown)

    def write(self, operation, faults, mode):
        """Returns the counter and the number of documents after one call."""
        self.new_counter()
        self.proxy.faults = list(faults)
        address = f"127.0.0.1:{self.proxy.server_port}"
        writer = self.start_writer([address], operation, 1, mode)
        self.assertEqual(writer.wait(PATIENCE_SECONDS), 0)
        self.assertEqual(self.proxy.faults, [])
        return self.counter(), self.nodes.send("GET", f"/{self.index}/_count")[1][
            "count"
        ]

    def test_a_stock_client_counts_twice(self):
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
        }
        for operation, state in expected.items():
            with self.subTest(operation):
                faults = ["drop", 500, 429]
                self.assertEqual(self.write(operation, faults, "keyed"), state)


if __name__ == "__main__":
    unittest.main()
