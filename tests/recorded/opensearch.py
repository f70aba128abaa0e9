"""A minimal client for the OpenSearch server whose results are recorded."""

import http.client
import json
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]


class OpenSearch:
    def __init__(self, url: str, index: str) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=300)
        self.index = index

    def send(self, method: str, path: str, body: str | None) -> Json:
        """Returns the response, even if it is an error."""
        data = None if body is None else body.encode()
        self.connection.request(
            method, path, data, {"content-type": "application/json"}
        )
        response: Json = json.load(self.connection.getresponse())
        return response

    def post(self, endpoint: str, body: Json) -> Json:
        return self.send("POST", f"/{self.index}/{endpoint}", json.dumps(body))

    def delete_index(self) -> None:
        self.send("DELETE", f"/{self.index}?ignore_unavailable=true", None)

    def replace_index(self, mappings: Json, analysis: Json | None = None) -> None:
        self.delete_index()
        settings = {
            "number_of_replicas": 0,
            "max_docvalue_fields_search": 1000,
            "analysis": analysis or {},
        }
        body = json.dumps({"settings": settings, "mappings": mappings})
        response = self.send("PUT", f"/{self.index}", body)
        if "error" in response:
            raise RuntimeError(response)

    def bulk(self, lines: list[Json]) -> list[Json]:
        """Returns the result of each action."""
        body = "".join(json.dumps(line) + "\n" for line in lines)
        items = self.send("POST", f"/{self.index}/_bulk?refresh=true", body)["items"]
        return [result for item in items for result in item.values()]
