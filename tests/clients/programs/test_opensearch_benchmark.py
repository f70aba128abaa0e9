"""opensearch-benchmark, with the small offline workload in benchmark/."""

import csv
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import unittest

from server import URL, request


def run_benchmark(home):
    """Returns the report's values, by metric and task."""
    workload = shutil.copytree(
        pathlib.Path(__file__).parent / "benchmark", home / "workload"
    )
    with open(workload / "sailings.json", "w") as corpus:
        for n in range(2000):
            sailing = {"port": f"p{n % 10}", "note": f"calm sea {n}", "passengers": n}
            print(json.dumps(sailing), file=corpus)

    main = "from osbenchmark.benchmark import main; main()"
    command = [sys.executable, "-S", "-c", main, "run", "--offline"]
    command += ["--pipeline=benchmark-only", f"--target-hosts={URL}"]
    command += [
        f"--workload-path={workload}",
        "--on-error=abort",
        "--enable-assertions",
    ]
    command += ["--results-format=csv", f"--results-file={home / 'report.csv'}"]
    # Without an address, its actor library would look for a route to the internet.
    environment = {"BENCHMARK_HOME": str(home), "THESPIAN_BASE_IPADDR": "127.0.0.1"}
    result = subprocess.run(
        command,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        raise AssertionError(result.stdout + result.stderr)
    with open(home / "report.csv") as report:
        return {
            (row["Metric"], row["Task"]): row["Value"] for row in csv.DictReader(report)
        }


class BenchmarkTest(unittest.TestCase):
    def test_the_workload_runs_without_errors(self):
        with tempfile.TemporaryDirectory() as home:
            report = run_benchmark(pathlib.Path(home))
        for task in ["bulk", "term", "aggregation", "scroll"]:
            self.assertEqual(float(report["error rate", task]), 0, task)
            self.assertGreater(float(report["Mean Throughput", task]), 0, task)
        for metric in ["Store size", "Segment count"]:
            self.assertGreater(float(report[metric, ""]), 0, metric)
        self.assertEqual(request("GET", "/app-sailings/_count")["count"], 2000)


if __name__ == "__main__":
    unittest.main()
