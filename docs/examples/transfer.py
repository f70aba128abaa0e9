"""Transfers money between accounts under locks, and fences off a stalled lock holder.

python transfer.py http://localhost:9200,http://localhost:9201,http://localhost:9202
"""

import sys
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import permutations
from typing import Any

from elasticsearch import ConflictError, Elasticsearch

INDEX = f"example-accounts-{uuid.uuid4()}"
ACCOUNTS = ["a", "b", "c"]
JSON = {"content-type": "application/json", "accept": "application/json"}


@contextmanager
def locked(
    client: Elasticsearch, accounts: list[str], ttl: str = "30s"
) -> Iterator[int]:
    """Locks all of the given accounts, and yields the fencing token."""
    locks = [f"{INDEX}/{account}" for account in accounts]
    # The owner is unique to this call, so a resent request returns the same lease.
    body = {"owner": str(uuid.uuid4()), "locks": locks, "ttl": ttl, "wait": "1m"}
    patient = client.options(request_timeout=90)
    token = patient.perform_request("POST", "/_lock", headers=JSON, body=body)["token"]
    try:
        yield token
    finally:
        with suppress(ConflictError):  # The lease has already expired.
            client.perform_request("DELETE", "/_lock", params={"token": token})


def fenced(
    client: Elasticsearch, token: int, account: str, new: dict[str, int] | None
) -> Any:
    """Reads an account with a fencing token, or writes it if `new` is given.

    The client's get() and index() methods do not accept the `fence` parameter.
    """
    method, path = "GET" if new is None else "PUT", f"/{INDEX}/_doc/{account}"
    return client.perform_request(
        method, path, params={"fence": token}, headers=JSON, body=new
    )


def transfer(client: Elasticsearch, payer: str, payee: str, amount: int) -> None:
    with locked(client, [payer, payee]) as token:
        for account, change in [(payer, -amount), (payee, amount)]:
            balance = fenced(client, token, account, None)["_source"]["balance"]
            fenced(client, token, account, {"balance": balance + change})


def main(urls: list[str]) -> None:
    client = Elasticsearch(urls)
    for account in ACCOUNTS:
        client.index(index=INDEX, id=account, document={"balance": 100})

    # Run transfers in both directions concurrently. Each transfer acquires both of its
    # locks in one request, so the transfers cannot deadlock.
    with ThreadPoolExecutor(6) as workers:
        pairs = 10 * list(permutations(ACCOUNTS, 2))
        list(workers.map(lambda pair: transfer(client, pair[0], pair[1], 1), pairs))

    was_refused = False
    with locked(client, ["a"], ttl="200ms") as token:
        read = fenced(client, token, "a", None)["_source"]
        # Simulate a stall: this lease expires, and another holder completes a transfer.
        transfer(client, "a", "b", 10)
        try:
            fenced(client, token, "a", read)
        except ConflictError as error:
            was_refused = error.error == "stale_fence_exception"

    balances = [
        client.get_source(index=INDEX, id=account)["balance"] for account in ACCOUNTS
    ]
    client.indices.delete(index=INDEX)
    print(f"balances {balances}, late write refused: {was_refused}")
    assert (balances, was_refused) == ([90, 110, 100], True)


if __name__ == "__main__":
    main((sys.argv[1] if sys.argv[1:] else "http://localhost:9200").split(","))
