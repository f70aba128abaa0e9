"""Runs one report job at a time under a lock, and fences off a worker that stalls.

python report.py http://localhost:9200,http://localhost:9201,http://localhost:9202
"""

import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from elasticsearch import ConflictError, Elasticsearch

INDEX = f"example-reports-{uuid.uuid4()}"
JSON = {"content-type": "application/json", "accept": "application/json"}


@contextmanager
def locked(client: Elasticsearch, ttl: str = "30s") -> Iterator[int]:
    """Waits for the report's lock, and yields the fencing token."""
    path = f"/_lock/{INDEX}"
    # The owner is unique to this call, so a resent request returns the same lease.
    body = {"owner": str(uuid.uuid4()), "ttl": ttl, "wait": "1m"}
    patient = client.options(request_timeout=90)
    token = patient.perform_request("POST", path, headers=JSON, body=body)["token"]
    try:
        yield token
    finally:
        with suppress(ConflictError):  # The lease has already expired.
            client.perform_request("DELETE", path, params={"token": token})


def fenced(client: Elasticsearch, token: int, new: dict[str, int] | None = None) -> Any:
    """Reads the report with a fencing token, or writes it if `new` is given.

    The client's get() and index() methods do not accept the `fence` parameter.
    """
    method, path = "GET" if new is None else "PUT", f"/{INDEX}/_doc/daily"
    return client.perform_request(
        method, path, params={"fence": token}, headers=JSON, body=new
    )


def run_job(client: Elasticsearch) -> None:
    with locked(client) as token:
        edition = fenced(client, token)["_source"]["edition"]
        time.sleep(0.01)  # The work, which happens outside Pawl.
        fenced(client, token, {"edition": edition + 1})


def main(urls: list[str]) -> None:
    client = Elasticsearch(urls)
    client.index(index=INDEX, id="daily", document={"edition": 0})
    with ThreadPoolExecutor(6) as workers:
        list(workers.map(lambda _: run_job(client), range(30)))

    was_rejected = False
    with locked(client, ttl="200ms") as token:
        read = fenced(client, token)["_source"]
        # Simulate a stall: this lease expires, and another worker completes the job.
        run_job(client)
        try:
            fenced(client, token, read)
        except ConflictError as error:
            was_rejected = error.error == "stale_fence_exception"

    edition = client.get_source(index=INDEX, id="daily")["edition"]
    client.indices.delete(index=INDEX)
    print(f"edition {edition}, late write rejected: {was_rejected}")
    assert (edition, was_rejected) == (31, True)


if __name__ == "__main__":
    main((sys.argv[1] if sys.argv[1:] else "http://localhost:9200").split(","))
