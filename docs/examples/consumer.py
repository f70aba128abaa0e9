"""Counts page views from a Kafka-style log exactly once, despite crashes and replays.

A list simulates the topic. Each event's partition and offset form its idempotency key.

python consumer.py http://localhost:9200,http://localhost:9201,http://localhost:9202
"""

import random
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from typing import Any

from elasticsearch import Elasticsearch

INDEX = f"example-views-{uuid.uuid4()}"
INCREMENT = {"script": "ctx._source.views += 1", "upsert": {"views": 1}}


@dataclass(frozen=True)
class Event:
    partition: int
    offset: int
    page: str


def count(client: Elasticsearch, batch: list[Event]) -> None:
    """Counts a batch of events. Events that were already counted have no effect."""
    operations: list[dict[str, Any]] = []
    for event in batch:
        key = f"views/{event.partition}/{event.offset}"
        operations += [{"update": {"_id": event.page, "idempotency_key": key}}]
        operations += [INCREMENT]
    answer = client.bulk(index=INDEX, operations=operations)
    if answer["errors"]:
        raise RuntimeError(f"the batch must be sent again: {answer['items']}")


def main(urls: list[str]) -> None:
    client, chance = Elasticsearch(urls), random.Random(1)
    pages = ["home", "prices", "contact"]
    topic = [Event(0, offset, chance.choice(pages)) for offset in range(1000)]
    committed = sent = 0
    while committed < len(topic):
        batch = topic[committed : committed + chance.randint(10, 50)]
        count(client, batch)
        sent += len(batch)
        # One time in three, simulate a crash before the offset is committed.
        if chance.random() > 1 / 3:
            committed += len(batch)
    views = {page: client.get_source(index=INDEX, id=page)["views"] for page in pages}
    client.indices.delete(index=INDEX)
    print(f"sent {sent} updates for {len(topic)} events, and counted {views}")
    assert sent > len(topic) and views == Counter(event.page for event in topic)


if __name__ == "__main__":
    main((sys.argv[1] if sys.argv[1:] else "http://localhost:9200").split(","))
