"""The Prometheus community's exporter for Elasticsearch."""

import os
import re
import socket
import subprocess
import time
import unittest
import urllib.error
import urllib.request

from server import URL, request

INDEX = "app-stock"
COLLECTORS = (
    "all indices indices_settings indices_mappings aliases cluster_settings shards"
)


def scrape():
    """Starts the exporter, and returns its samples as (name, labels, value)."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [os.environ["EXPORTER"], f"--es.uri={URL}", "--log.level=warn"]
    command += [f"--web.listen-address={address}"]
    command += [f"--es.{name}" for name in COLLECTORS.split()]
    with subprocess.Popen(command) as exporter:
        try:
            text = wait_for(f"http://{address}/metrics")
        finally:
            exporter.terminate()
    samples = re.findall(
        r"^elasticsearch_(\w+)(?:\{(.*)\})? (\S+)$", text, re.MULTILINE
    )
    return [
        (name, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(value))
        for name, labels, value in samples
    ]


def wait_for(url):
    for _ in range(600):
        try:
            with urllib.request.urlopen(url) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from error
        except OSError:
            time.sleep(0.1)
    raise TimeoutError(url)


class ExporterTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        index = {"settings": {"number_of_shards": 2}, "aliases": {"app-current": {}}}
        request("PUT", f"/{INDEX}", index)
        for n in range(7):
            request("PUT", f"/{INDEX}/_doc/{n}", {"left": n})
        request("DELETE", f"/{INDEX}/_doc/0")
        request("GET", f"/{INDEX}/_doc/1")
        request("POST", f"/{INDEX}/_refresh")
        cls.health = request("GET", "/_cluster/health")
        cls.samples = scrape()

    def values(self, name, **labels):
        return [
            it[2]
            for it in self.samples
            if it[0] == name and labels.items() <= it[1].items()
        ]

    def test_every_collector_succeeds(self):
        up = {name: value for name, _, value in self.samples if name.endswith("_up")}
        self.assertGreaterEqual(len(up), 6)
        self.assertEqual({name for name, value in up.items() if value != 1}, set())
        failures = [
            it for it in self.samples if it[0].endswith("parse_failures") and it[2]
        ]
        self.assertEqual(failures, [])

    def test_cluster_and_nodes(self):
        nodes = self.health["number_of_nodes"]
        self.assertEqual(self.values("cluster_health_number_of_nodes"), [nodes])
        self.assertEqual(
            self.values("cluster_health_status", color=self.health["status"]), [1]
        )
        for name in ["process_open_files_count", "filesystem_data_available_bytes"]:
            self.assertEqual([it > 0 for it in self.values(name)], [True] * nodes, name)

    def test_index(self):
        for name, expected in [
            ("indices_docs_primary", 6),
            ("index_stats_indexing_index_total", 7),
            ("index_stats_indexing_delete_total", 1),
            ("index_stats_get_total", 1),
            ("indices_mappings_stats_fields", 1),
            ("indices_aliases", 1),
        ]:
            self.assertEqual(self.values(name, index=INDEX), [expected], name)
        self.assertEqual(
            sum(self.values("indices_shards_docs", index=INDEX, primary="true")), 6
        )
        self.assertGreater(
            *self.values("indices_store_size_bytes_primary", index=INDEX), 0
        )


if __name__ == "__main__":
    unittest.main()
