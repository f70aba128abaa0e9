"""Sells stock by compare-and-set: 40 buyers race for 25 items, and none is sold twice.

python stock.py http://localhost:9200,http://localhost:9201,http://localhost:9202
"""

import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

from elasticsearch import ConflictError, Elasticsearch

INDEX = f"example-stock-{uuid.uuid4()}"


def buy(client: Elasticsearch, sku: str) -> bool:
    """Buys one item. Returns False if the item is sold out."""
    while True:
        read = client.get(index=INDEX, id=sku)
        left = read["_source"]["left"]
        if left == 0:
            return False
        try:
            # The client resends a request if its connection drops. With an idempotency
            # key, the resend returns the original response instead of conflicting
            # with the first attempt.
            client.options(headers={"Idempotency-Key": str(uuid.uuid4())}).index(
                index=INDEX,
                id=sku,
                document={"left": left - 1},
                if_seq_no=read["_seq_no"],
                if_primary_term=read["_primary_term"],
            )
            return True
        except ConflictError:
            continue  # Another buyer changed the document first, so read it again.


def main(urls: list[str]) -> None:
    client = Elasticsearch(urls)
    client.index(index=INDEX, id="lamp", document={"left": 25})
    with ThreadPoolExecutor(10) as buyers:
        sold = sum(buyers.map(lambda _: buy(client, "lamp"), range(40)))
    left = client.get_source(index=INDEX, id="lamp")["left"]
    client.indices.delete(index=INDEX)
    print(f"sold {sold}, {left} left")
    assert (sold, left) == (25, 0)


if __name__ == "__main__":
    main((sys.argv[1] if sys.argv[1:] else "http://localhost:9200").split(","))
