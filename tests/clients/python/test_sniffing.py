"""Tests that a sniffing client survives the loss of the only node it was configured with.

This kills a node of the shared cluster.
"""

import logging
import os
import signal
import unittest
from concurrent.futures import ThreadPoolExecutor

from elasticsearch import Elasticsearch

URLS = os.environ["PAWL_URLS"].split(",")
PIDS = [int(pid) for pid in os.environ["PAWL_PIDS"].split(",")]
INCREMENTS = 1500


class SniffingTest(unittest.TestCase):
    def test_no_increment_fails_or_counts_twice_when_the_primary_is_killed(self):
        with Elasticsearch(URLS) as admin:
            admin.index(index="sniffed", id="1", document={"n": 0})
            shards = admin.cat.shards(index="sniffed", format="json")
        primary = next(copy["node"] for copy in shards if copy["prirep"] == "p")
        victim = int(primary.removeprefix("n"))
        client = Elasticsearch(
            URLS[victim], sniff_on_start=True, sniff_on_node_failure=True
        )

        def increment(number):
            if number == INCREMENTS // 3:
                os.kill(PIDS[victim], signal.SIGKILL)
            keyed = client.options(headers={"Idempotency-Key": str(number)})
            keyed.update(index="sniffed", id="1", script={"source": "ctx._source.n++"})

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(increment, range(INCREMENTS)))
        self.assertEqual(client.get_source(index="sniffed", id="1")["n"], INCREMENTS)
        self.assertEqual(client.cluster.health()["number_of_nodes"], len(URLS) - 1)


if __name__ == "__main__":
    logging.getLogger("elastic_transport").setLevel(logging.ERROR)
    unittest.main(warnings="ignore")
