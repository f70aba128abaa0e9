"""Curator's command line: rollover, reindex, aliases, merges, and deletion by size."""

import json
import pathlib
import subprocess
import sys
import tempfile
import unittest

from server import URL, request, sources


def curate(*actions):
    """Runs Curator with these actions. JSON is valid YAML."""
    files = {
        "config.yml": {"elasticsearch": {"client": {"hosts": [URL]}}},
        "actions.yml": {"actions": dict(enumerate(actions, start=1))},
    }
    with tempfile.TemporaryDirectory() as directory:
        for name, contents in files.items():
            pathlib.Path(directory, name).write_text(json.dumps(contents))
        command = [sys.executable, "-S", "-c", "from curator.cli import cli; cli()"]
        command += ["--config", "config.yml", "actions.yml"]
        result = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, check=False
        )
    if result.returncode != 0:
        raise AssertionError(result.stdout + result.stderr)


def with_prefix(prefix):
    return {"filtertype": "pattern", "kind": "prefix", "value": prefix}


def fill(index, numbers):
    for n in numbers:
        request("PUT", f"/{index}/_doc/{n}?refresh=true", {"n": n})


class CuratorTest(unittest.TestCase):
    def test_rollover_waits_for_its_condition(self):
        alias = {"app-logs": {"is_write_index": True}}
        request("PUT", "/app-logs-000001", {"aliases": alias})
        options = {
            "name": "app-logs",
            "conditions": {"max_docs": 3, "max_age": "7d"},
            "extra_settings": {"index.number_of_shards": 2},
        }
        rollover = {"action": "rollover", "options": options}

        fill("app-logs", [1, 2])
        curate(rollover)
        self.assertIsNone(request("GET", "/app-logs-000002"))

        fill("app-logs", [3])
        curate(rollover)
        fill("app-logs", [4])
        self.assertEqual(list(sources("app-logs-000002")), ["4"])
        self.assertEqual(len(sources("app-logs")), 4)
        created = request("GET", "/app-logs-000002")["app-logs-000002"]
        self.assertEqual(created["settings"]["index"]["number_of_shards"], "2")

    def test_reindex_alias_and_delete(self):
        fill("app-day-1", [1, 2])
        fill("app-day-2", [3, 4])
        body = {
            "source": {
                "index": "REINDEX_SELECTION",
                "query": {"range": {"n": {"gt": 1}}},
            },
            "dest": {"index": "app-month"},
            "script": {"source": "ctx._source.n *= 10"},
        }
        days = [with_prefix("app-day-")]
        curate(
            {
                "action": "reindex",
                "options": {"request_body": body, "wait_interval": 1, "max_wait": 60},
                "filters": days,
            },
            {
                "action": "alias",
                "options": {"name": "app-archive"},
                "add": {"filters": [with_prefix("app-month")]},
            },
            {"action": "delete_indices", "filters": days},
        )
        expected = {str(n): {"n": 10 * n} for n in (2, 3, 4)}
        self.assertEqual(sources("app-archive"), expected)
        self.assertEqual(request("GET", "/app-day-*"), {})

    def test_forcemerge_leaves_one_segment(self):
        def segment_count():
            stats = request("GET", "/app-merge/_stats/segments")
            return stats["_all"]["primaries"]["segments"]["count"]

        request("PUT", "/app-merge", {"settings": {"number_of_replicas": 0}})
        for n in range(3):
            fill("app-merge", [n])
            request("GET", "/app-merge/_count")
        self.assertEqual(segment_count(), 3)
        options = {"max_num_segments": 1}
        filters = [with_prefix("app-merge")]
        curate({"action": "forcemerge", "options": options, "filters": filters})
        self.assertEqual(segment_count(), 1)
        self.assertEqual(len(sources("app-merge")), 3)

    def test_filters_read_the_statistics(self):
        request("PUT", "/app-size-empty")
        fill("app-size-full", [1])
        filters = [with_prefix("app-size-"), {"filtertype": "empty"}]
        curate({"action": "delete_indices", "filters": filters})
        self.assertEqual(list(request("GET", "/app-size-*")), ["app-size-full"])

        for gigabytes, remaining in [(1, ["app-size-full"]), (1e-9, [])]:
            filters[1] = {"filtertype": "space", "disk_space": gigabytes}
            options = {"ignore_empty_list": True}
            curate({"action": "delete_indices", "options": options, "filters": filters})
            self.assertEqual(list(request("GET", "/app-size-*")), remaining)


if __name__ == "__main__":
    unittest.main()
