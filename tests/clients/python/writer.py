"""Writes through the official client, for test_resend.py. writer.js is its equivalent.

python writer.py URLS INDEX OPERATION COUNT keyed|plain
"""

import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from elasticsearch import Elasticsearch, helpers

sys.path.append(str(Path(__file__).parents[3] / "docs/examples"))
from idempotent import IdempotentTransport

INCREMENT = {"source": "ctx._source.n++"}

logging.getLogger("elastic_transport").setLevel(logging.ERROR)
urls, index, operation, count, mode = sys.argv[1:]
options = {"transport_class": IdempotentTransport} if mode == "keyed" else {}
client = Elasticsearch(urls.split(","), **options)

if operation == "bulk":
    action = {"_op_type": "update", "_index": index, "_id": "1", "script": INCREMENT}
    actions = (action for _ in range(int(count)))
    list(helpers.parallel_bulk(client, actions, chunk_size=5))
else:
    mixed = [
        {"delete": {"_id": "absent"}},
        {"index": {}},
        {"delete": "a source, and no action"},
        {"update": {"_id": "1", "idempotency_key": "given"}},
        {"script": INCREMENT},
    ]
    atomic = [{"check": {"_id": "1"}}, *mixed[:3], {"update": {"_id": "1"}}, mixed[-1]]
    transaction = {"documents": {"a": {"_id": "1"}}, "script": "ctx.a._source.n++"}

    def post(path, media_type, body):
        headers = {"content-type": media_type, "accept": "application/json"}
        client.perform_request("POST", f"/{index}/{path}", headers=headers, body=body)

    write = {
        "update": lambda _: client.update(index=index, id="1", script=INCREMENT),
        "by_query": lambda _: client.update_by_query(index=index, script=INCREMENT),
        "index": lambda _: client.index(index=index, document={}),
        "create": lambda _: client.create(index=index, id="2", document={}),
        "delete": lambda _: client.delete(index=index, id="1"),
        "mixed": lambda _: client.bulk(index=index, operations=mixed),
        "atomic": lambda _: post("_bulk?atomic=true", "application/x-ndjson", atomic),
        "transaction": lambda _: post("_transaction", "application/json", transaction),
    }[operation]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, range(int(count))))
