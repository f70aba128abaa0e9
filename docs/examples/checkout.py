"""A checkout in one transaction: it takes stock, charges a wallet and records an order.

python checkout.py http://localhost:9200,http://localhost:9201,http://localhost:9202
"""

import sys
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from elasticsearch import Elasticsearch, NotFoundError

RUN = uuid.uuid4()
STOCK = f"example-stock-{RUN}"
WALLETS = f"example-wallets-{RUN}"
ORDERS = f"example-orders-{RUN}"
CUSTOMERS = [f"customer-{number}" for number in range(8)]
JSON = {"content-type": "application/json", "accept": "application/json"}
NDJSON = JSON | {"content-type": "application/x-ndjson"}

CHECKOUT = """
def item = ctx.item._source;
def wallet = ctx.wallet._source;
long total = item.price * params.units;
if (item.left < params.units) { return 'sold out'; }
if (wallet.balance < total) { return 'too little money'; }

item.left -= params.units;
wallet.balance -= total;
ctx.order._source = [
  'customer': ctx.wallet._id, 'sku': ctx.item._id, 'units': params.units, 'total': total
];
return 'ordered';
"""


def checkout(client: Elasticsearch, order: str, customer: str, units: int) -> str:
    """Places an order for lamps, and returns what the script returned."""
    documents = {
        "item": {"_index": STOCK, "_id": "lamp"},
        "wallet": {"_index": WALLETS, "_id": customer},
        "order": {"_index": ORDERS, "_id": order, "exists": False},
    }
    script = {"source": CHECKOUT, "params": {"units": units}}
    # With the order's id as its key, a repeated checkout returns the first result.
    response = client.perform_request(
        "POST",
        "/_transaction",
        headers=JSON | {"Idempotency-Key": order},
        body={"documents": documents, "script": script},
    )
    return str(response["result"])


def cancel(client: Elasticsearch, order: str) -> bool:
    """Undoes an order with an atomic bulk. Returns False if there is no such order."""
    try:
        read = client.get(index=ORDERS, id=order)
    except NotFoundError:
        return False

    def add(field: str, amount: int) -> dict[str, Any]:
        source = "ctx._source[params.field] += params.amount"
        params = {"field": field, "amount": amount}
        return {"script": {"source": source, "params": params}}

    # If the order has changed since it was read, the delete returns 409, and nothing is
    # refunded. So no order is refunded twice.
    unchanged = {"if_seq_no": read["_seq_no"], "if_primary_term": read["_primary_term"]}
    source = read["_source"]
    operations = [
        {"delete": {"_index": ORDERS, "_id": order} | unchanged},
        {"update": {"_index": STOCK, "_id": source["sku"]}},
        add("left", source["units"]),
        {"update": {"_index": WALLETS, "_id": source["customer"]}},
        add("balance", source["total"]),
    ]
    # The client's bulk() method does not accept the `atomic` parameter.
    client.perform_request(
        "POST", "/_bulk", params={"atomic": True}, headers=NDJSON, body=operations
    )
    return True


def audit(client: Elasticsearch) -> int:
    """Checks that no stock or money is missing, and returns the number of units sold.

    A search sees each transaction whole, so this holds while checkouts are running.
    """
    sums = {it: {"sum": {"field": it}} for it in ["left", "units", "balance", "total"]}
    response = client.search(index=[STOCK, WALLETS, ORDERS], size=0, aggs=sums)
    left, units, balance, total = (response["aggregations"][it]["value"] for it in sums)
    assert left + units == 50
    assert balance + total == 100 * len(CUSTOMERS)
    return int(units)


def main(urls: list[str]) -> None:
    client = Elasticsearch(urls)
    client.indices.create(index=ORDERS, settings={"number_of_shards": 3})
    client.index(index=STOCK, id="lamp", document={"left": 50, "price": 10})
    for customer in CUSTOMERS:
        client.index(index=WALLETS, id=customer, document={"balance": 100})

    # Eighty orders compete for fifty lamps. None of them conflicts, or needs a retry.
    orders = [(f"order-{n}", CUSTOMERS[n % len(CUSTOMERS)], 2) for n in range(80)]
    with ThreadPoolExecutor(10) as workers:
        running = [workers.submit(checkout, client, *order) for order in orders]
        while not all(it.done() for it in running):
            audit(client)
    results = [it.result() for it in running]
    print(dict(Counter(results)))
    assert (results.count("ordered"), audit(client)) == (25, 50)

    # A worker that crashed before it saw the response can send the checkout again.
    placed = orders[results.index("ordered")]
    assert (checkout(client, *placed), audit(client)) == ("ordered", 50)

    assert [cancel(client, placed[0]) for _ in range(2)] == [True, False]
    assert audit(client) == 48
    client.indices.delete(index=[STOCK, WALLETS, ORDERS])


if __name__ == "__main__":
    main((sys.argv[1] if sys.argv[1:] else "http://localhost:9200").split(","))
