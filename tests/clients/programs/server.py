"""Plain requests to the cluster, to set tests up and check what a program has done."""

import json
import os
import urllib.error
import urllib.request

URL = os.environ["PAWL_URLS"].split(",")[0]


def request(method, path, body=None):
    """Returns the response's JSON, or None for a 404."""
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    try:
        call = urllib.request.Request(URL + path, data, headers, method=method)
        with urllib.request.urlopen(call) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        if error.code == 404:
            return None
        raise AssertionError(f"{method} {path}: {error.read().decode()}") from error


def sources(index):
    """Returns the documents of an index, by id."""
    request("POST", f"/{index}/_refresh")
    hits = request("GET", f"/{index}/_search?size=10000")["hits"]["hits"]
    return {hit["_id"]: hit["_source"] for hit in hits}
