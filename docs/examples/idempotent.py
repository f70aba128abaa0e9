"""Makes the writes of elasticsearch-py 8 and 9 safe to resend. Copy this file, and use:

    client = Elasticsearch(urls, transport_class=IdempotentTransport)

The transport adds an idempotency key to each write, transaction and bulk item that has
none. It resends the request with the same keys until the outcome is known, or until
RESEND_SECONDS have passed.
"""

import json
import re
import time
import uuid
from typing import Any

import elastic_transport as et

RESEND_SECONDS = 120
WRITE = re.compile(r"/_(doc|create|update|(update|delete)_by_query|transaction)(/|$)")
ATOMIC_BULK = re.compile(r"/_bulk\?(.*&)?atomic(=(true|1)?)?(&|$)", re.IGNORECASE)


class OutcomeUnknownError(Exception):
    """The write may have been applied. A new call uses new keys, so may repeat it."""


class IdempotentTransport(et.Transport):
    def perform_request(self, method: str, target: str, **request: Any) -> Any:
        path = target.partition("?")[0]
        headers = request["headers"] = et.HttpHeaders(request.get("headers"))
        takes_one_key = WRITE.search(path) or ATOMIC_BULK.search(target)
        if method not in ("GET", "HEAD") and takes_one_key:
            headers.setdefault("idempotency-key", str(uuid.uuid4()))
        elif path.endswith("/_bulk"):
            body = self.serializers.dumps(request["body"], headers["content-type"])
            request["body"] = add_keys(body)
        else:
            return super().perform_request(method, target, **request)

        deadline, pause = time.monotonic() + RESEND_SECONDS, 0.05
        while True:
            failure: object
            try:
                response = super().perform_request(method, target, **request)
                if not (failure := unsettled(response.meta.status, response.body)):
                    return response
            except (et.ConnectionError, et.ConnectionTimeout) as error:
                failure = error
            if time.monotonic() > deadline:
                raise OutcomeUnknownError(f"{method} {path}: {failure}")
            time.sleep(pause)
            pause = min(2 * pause, 2)


def add_keys(bulk: bytes) -> bytes:
    lines, keyed = filter(bytes.strip, bulk.split(b"\n")), []
    for line in lines:
        action = json.loads(line)
        for metadata in action.values():
            metadata.setdefault("idempotency_key", str(uuid.uuid4()))
        keyed.append(json.dumps(action).encode())
        if "delete" not in action:
            keyed.append(next(lines, b""))
    return b"\n".join(keyed) + b"\n"


def unsettled(status: int | None, body: Any) -> object:
    """Returns the reason to resend the request, or None if its outcome is known.

    A 429 or 503 only means that this attempt was not applied. An earlier attempt may
    have been.
    """
    body = body if isinstance(body, dict) else {}
    error = body.get("error")
    kind = error.get("type") if isinstance(error, dict) else None
    if status in (429, 502, 503, 504) or kind == "write_outcome_unknown_exception":
        return error or status
    items = (result for item in body.get("items", []) for result in item.values())
    return next(filter(None, (unsettled(it.get("status"), it) for it in items)), None)
