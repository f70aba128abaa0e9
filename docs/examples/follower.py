"""Keeps a second index exactly in step with a first one, even if two followers run.

The follower stores its cursor in the same transaction as the writes of each page. So a
page is applied once, even though it is not idempotent: it also counts the changes.

python follower.py http://localhost:9200,http://localhost:9201,http://localhost:9202
"""

import random
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from elasticsearch import ConflictError, Elasticsearch

RUN = uuid.uuid4()
SOURCE = f"example-products-{RUN}"
TARGET = f"example-copy-{RUN}"
STATE = f"example-followers-{RUN}"
JSON = {"content-type": "application/json", "accept": "application/json"}
NDJSON = JSON | {"content-type": "application/x-ndjson"}
# A transaction has at most 1,000 items, and the cursor needs one of them.
PAGE_SIZE = 999


def apply_next_page(client: Elasticsearch, size: int = PAGE_SIZE) -> bool:
    """Copies the next changes to the target. Returns whether any may be left."""
    state = client.get(index=STATE, id="copy")
    request = {"since": state["_source"]["cursor"], "size": size, "wait": "200ms"}
    page = client.perform_request(
        "POST", f"/{SOURCE}/_changes", headers=JSON, body=request
    )

    operations: list[dict[str, Any]] = []
    for change in page["changes"]:
        operations += [{change["op"]: {"_index": TARGET, "_id": change["_id"]}}]
        operations += [change["_source"]] if change["op"] == "index" else []

    # If another follower has moved the cursor, this write fails, and so do the others.
    unchanged = {
        "if_seq_no": state["_seq_no"],
        "if_primary_term": state["_primary_term"],
    }
    applied = state["_source"]["applied"] + len(page["changes"])
    operations += [{"index": {"_index": STATE, "_id": "copy"} | unchanged}]
    operations += [{"cursor": page["cursor"], "applied": applied}]
    try:
        client.perform_request(
            "POST", "/_bulk", params={"atomic": True}, headers=NDJSON, body=operations
        )
    except ConflictError:
        return True
    return bool(page["changes"]) or not page["caught_up"]


def change_products(client: Elasticsearch, changes: int) -> None:
    """Makes this many changes, and splits the index halfway."""
    chance = random.Random(1)
    for number in range(changes):
        sku = f"sku-{chance.randrange(30)}"
        if chance.random() < 0.2 and client.exists(index=SOURCE, id=sku):
            client.delete(index=SOURCE, id=sku)
        else:
            client.index(index=SOURCE, id=sku, document={"price": number})
        if number == changes // 2:
            client.indices.put_settings(index=SOURCE, settings={"number_of_shards": 3})


def contents(client: Elasticsearch, index: str) -> dict[str, Any]:
    hits = client.search(index=index, size=100)["hits"]["hits"]
    return {hit["_id"]: hit["_source"] for hit in hits}


def main(urls: list[str]) -> None:
    client = Elasticsearch(urls)
    client.indices.create(index=SOURCE, settings={"changes.retention": "1h"})
    client.index(index=SOURCE, id="old", document={"price": 1})
    client.index(index=STATE, id="copy", document={"cursor": "beginning", "applied": 0})
    apply_next_page(client)

    # A follower remembers nothing between pages, as if it crashed after each one. Two
    # run at once, as they may when one is wrongly taken for dead.
    with ThreadPoolExecutor(3) as workers:
        writer = workers.submit(change_products, client, 400)

        def follow() -> None:
            while not writer.done():
                apply_next_page(client, size=7)
            while apply_next_page(client):
                pass

        for running in [writer, workers.submit(follow), workers.submit(follow)]:
            running.result()

    applied = client.get_source(index=STATE, id="copy")["applied"]
    print(f"applied {applied} changes; {len(contents(client, TARGET))} documents")
    assert applied == 401 and contents(client, TARGET) == contents(client, SOURCE)
    client.indices.delete(index=[SOURCE, TARGET, STATE])


if __name__ == "__main__":
    main((sys.argv[1] if sys.argv[1:] else "http://localhost:9200").split(","))
