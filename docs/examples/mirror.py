"""Mirrors a SQLite table from changes that arrive twice and in any order.

Each change uses its position in the log as its external version. A delete records that
version in a tombstone, so an older write that arrives later cannot recreate the row.

python mirror.py http://localhost:9200,http://localhost:9201,http://localhost:9202
"""

import random
import sqlite3
import sys
import uuid
from typing import Any

from elasticsearch import Elasticsearch, helpers

INDEX = f"example-mirror-{uuid.uuid4()}"
SCHEMA = """
    CREATE TABLE prices (id INTEGER PRIMARY KEY, cents INTEGER NOT NULL);
    CREATE TABLE log (position INTEGER PRIMARY KEY, id INTEGER, cents INTEGER);
    CREATE TRIGGER wrote AFTER INSERT ON prices
        BEGIN INSERT INTO log (id, cents) VALUES (new.id, new.cents); END;
    CREATE TRIGGER deleted AFTER DELETE ON prices
        BEGIN INSERT INTO log (id) VALUES (old.id); END;
"""
ROWS = 50

Change = tuple[int, int, int | None]


def action(change: Change) -> dict[str, Any]:
    position, row, cents = change
    common = {"_id": row, "version": position, "version_type": "external"}
    if cents is None:
        return {**common, "_op_type": "delete"}
    return {**common, "_source": {"cents": cents}}


def mirror(client: Elasticsearch, changes: list[Change]) -> None:
    # 409 means that Pawl already has this change or a newer one.
    # 404 means that a delete found no document. The delete still leaves a tombstone.
    helpers.bulk(client, map(action, changes), index=INDEX, ignore_status=(404, 409))


def main(urls: list[str]) -> None:
    client, chance = Elasticsearch(urls), random.Random(1)
    database = sqlite3.connect(":memory:")
    database.executescript(SCHEMA)
    for _ in range(500):
        row = chance.randrange(ROWS)
        if chance.random() < 0.3:
            database.execute("DELETE FROM prices WHERE id = ?", [row])
        else:
            cents = chance.randrange(10_000)
            database.execute("REPLACE INTO prices VALUES (?, ?)", [row, cents])

    changes = 2 * database.execute("SELECT position, id, cents FROM log").fetchall()
    chance.shuffle(changes)
    mirror(client, changes)

    docs = client.mget(index=INDEX, ids=[str(row) for row in range(ROWS)])["docs"]
    copy = {int(doc["_id"]): doc["_source"]["cents"] for doc in docs if doc["found"]}
    client.indices.delete(index=INDEX)
    print(f"{len(changes)} shuffled changes left {len(copy)} of {ROWS} rows")
    assert copy == dict(database.execute("SELECT id, cents FROM prices"))


if __name__ == "__main__":
    main((sys.argv[1] if sys.argv[1:] else "http://localhost:9200").split(","))
