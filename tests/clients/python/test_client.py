"""Runs the same tests on whichever official Python client is installed."""

import os
import unittest
import uuid

try:
    import opensearchpy as library
    from opensearchpy import OpenSearch as Client
    from opensearchpy import helpers

    MAJOR = 7
except ImportError:
    import elasticsearch as library
    from elasticsearch import Elasticsearch as Client
    from elasticsearch import helpers

    MAJOR = library.VERSION[0]

URLS = os.environ["PAWL_URLS"].split(",")
TYPED = MAJOR == 2


class ClientTest(unittest.TestCase):
    def setUp(self):
        self.client = Client(URLS)
        self.index = f"client-{uuid.uuid4()}"
        self.target = {"index": self.index, **({"doc_type": "item"} if TYPED else {})}

    def tearDown(self):
        self.client.indices.delete(index=self.index)
        self.client.transport.close()

    def source(self, id):
        return self.client.get(**self.target, id=id)["_source"]

    def test_only_the_first_create_succeeds(self):
        self.client.create(**self.target, id="ü/1", body={"owner": "a"})
        with self.assertRaises(library.ConflictError):
            self.client.create(**self.target, id="ü/1", body={"owner": "b"})
        self.assertEqual(self.source("ü/1"), {"owner": "a"})

    @unittest.skipIf(TYPED, "this client has no tasks.get")
    def test_a_delete_by_query_runs_as_a_task(self):
        self.client.index(**self.target, id="1", body={"left": 0})
        task = self.client.delete_by_query(
            **self.target, body={"query": {"match_all": {}}}, wait_for_completion=False
        )["task"]
        result = self.client.tasks.get(task_id=task, wait_for_completion=True)
        self.assertEqual(result["response"]["deleted"], 1)
        self.assertEqual(self.client.tasks.list(actions="*byquery")["nodes"], {})

    def test_compare_and_set_succeeds_once(self):
        self.client.index(**self.target, id="1", body={"left": 2})
        read = self.client.get(**self.target, id="1")
        if TYPED:
            unchanged = {"version": read["_version"]}
        else:
            unchanged = {
                "if_seq_no": read["_seq_no"],
                "if_primary_term": read["_primary_term"],
            }
        self.client.index(**self.target, id="1", body={"left": 1}, **unchanged)
        with self.assertRaises(library.ConflictError):
            self.client.index(**self.target, id="1", body={"left": 0}, **unchanged)
        self.assertEqual(self.source("1"), {"left": 1})

    def test_a_scripted_update_returns_the_new_source(self):
        if TYPED:
            script, params = {"inline": "ctx._source.n += by"}, {"fields": "_source"}
        else:
            script, params = {"source": "ctx._source.n += params.by"}, {}
        body = {"script": {**script, "params": {"by": 5}}, "upsert": {"n": 1}}
        if not TYPED:
            body["_source"] = True
        responses = [
            self.client.update(**self.target, id="1", body=body, **params) for _ in "ab"
        ]
        self.assertEqual([it["get"]["_source"]["n"] for it in responses], [1, 6])

    def test_the_bulk_helper_counts_successes_and_reports_conflicts(self):
        def action(op_type, id, **rest):
            typed = {"_type": "item"} if TYPED else {}
            return dict(_op_type=op_type, _index=self.index, _id=id, **typed, **rest)

        actions = [action("create", n, _source={"n": n}) for n in range(1, 1201)]
        actions += [action("update", 1, doc={"n": 0}), action("delete", 2)]
        self.assertEqual(helpers.bulk(self.client, actions), (1202, []))
        with self.assertRaises(helpers.BulkIndexError) as caught:
            helpers.bulk(self.client, actions[2:3])
        self.assertEqual(caught.exception.errors[0]["create"]["status"], 409)
        docs = self.client.mget(**self.target, body={"ids": [1, 2, 1200]})["docs"]
        sources = [doc.get("_source") for doc in docs]
        self.assertEqual(sources, [{"n": 0}, None, {"n": 1200}])

    def test_the_scan_and_reindex_helpers_reach_every_document(self):
        copy = f"{self.index}-copy"
        typed = {"_type": "item"} if TYPED else {}
        self.client.indices.create(
            index=self.index, body={"settings": {"number_of_shards": 3}}
        )
        sources = {str(n): {"n": n} for n in range(2500)}
        helpers.bulk(
            self.client,
            [
                dict(it, _index=self.index, _id=id, **typed)
                for id, it in sources.items()
            ],
        )
        low = {"query": {"range": {"n": {"lt": 1200}}}}
        found = helpers.scan(self.client, index=self.index, query=low)
        self.assertEqual(sorted(it["_source"]["n"] for it in found), list(range(1200)))
        self.assertEqual(helpers.reindex(self.client, self.index, copy)[0], 2500)
        copied = helpers.scan(self.client, index=copy)
        self.assertEqual({it["_id"]: it["_source"] for it in copied}, sources)
        self.client.indices.delete(index=copy)

    def test_other_errors_have_their_own_types_too(self):
        self.client.index(**self.target, id="1", body={})
        self.assertFalse(self.client.exists(**self.target, id="2"))
        with self.assertRaises(library.NotFoundError):
            self.source("2")
        with self.assertRaisesRegex(library.RequestError, "illegal_argument"):
            self.client.update(**self.target, id="1", body={"script": "1 +"})

    def test_a_sniffing_client_that_compresses_finds_every_node(self):
        client = Client(URLS[:1], sniff_on_start=True, http_compress=True)
        self.addCleanup(client.transport.close)
        client.index(**self.target, id="1", body={"text": "long " * 1000})
        self.assertEqual(len(self.source("1")["text"]), 5000)
        names = {client.info()["name"] for _ in range(2 * len(URLS))}
        self.assertEqual(len(names), len(URLS))

    def test_a_mapping_can_be_extended_and_settings_read(self):
        self.client.indices.create(index=self.index)
        mapping = {"properties": {"n": {"type": "long"}}}
        self.client.indices.put_mapping(**self.target, body=mapping)
        stored = self.client.indices.get_mapping(index=self.index)[self.index]
        self.assertEqual(stored["mappings"], {"item": mapping} if TYPED else mapping)
        settings = self.client.indices.get_settings(index=self.index)[self.index]
        self.assertEqual(settings["settings"]["index"]["number_of_shards"], "1")


if __name__ == "__main__":
    unittest.main(warnings="ignore")
