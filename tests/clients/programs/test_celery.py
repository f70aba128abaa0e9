"""Celery with its Elasticsearch result backend."""

import unittest

from celery import Celery, group
from celery.contrib.testing.worker import start_worker
from server import URL, sources

INDEX = "app-results"
app = Celery(
    broker="memory://", backend=f"{URL.replace('http', 'elasticsearch')}/{INDEX}"
)
app.conf.broker_transport_options = {"polling_interval": 0.05}
app.conf.elasticsearch_save_meta_as_text = True
app.conf.task_track_started = True


@app.task
def divide(dividend, divisor):
    return dividend / divisor


class ResultBackendTest(unittest.TestCase):
    def test_results_and_failures_are_stored_read_and_forgotten(self):
        with start_worker(app, perform_ping_check=False):
            half = divide.delay(1, 2)
            self.assertEqual(half.get(timeout=60), 0.5)
            failure = divide.delay(1, 0)
            with self.assertRaises(ZeroDivisionError):
                failure.get(timeout=60)
            several = group(divide.s(n, 2) for n in (2, 4, 6))()
            self.assertEqual(several.get(timeout=60), [1, 2, 3])

        # A late report from another worker must not replace a final state.
        app.backend.store_result(half.id, None, "STARTED")
        self.assertEqual(app.AsyncResult(half.id).state, "SUCCESS")

        self.assertEqual(len(sources(INDEX)), 5)
        half.forget()
        self.assertEqual(len(sources(INDEX)), 4)
        self.assertEqual(app.AsyncResult(half.id).state, "PENDING")


if __name__ == "__main__":
    unittest.main()
