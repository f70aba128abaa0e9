"""Tests the `Document` class of the official client's DSL."""

import os
import unittest
import uuid
from datetime import datetime, timezone

from elasticsearch import ConflictError
from elasticsearch.dsl import Date, Document, Integer, Keyword, Text, connections


class Order(Document):
    title = Text(fields={"raw": Keyword()})
    state = Keyword()
    units = Integer()
    placed = Date()

    class Index:
        name = f"orders-{uuid.uuid4()}"


class DocumentTest(unittest.TestCase):
    def setUp(self):
        client = connections.create_connection(hosts=os.environ["PAWL_URLS"].split(","))
        self.addCleanup(client.close)
        Order.init()
        self.addCleanup(Order._index.delete)
        for n in range(1, 21):
            Order(
                meta={"id": n},
                title=f"{'Red' if n % 2 else 'Blue'} lamp {n}",
                state="open" if n <= 15 else "paid",
                units=n,
                placed=datetime(2024, 5, n, tzinfo=timezone.utc),
            ).save()

    def test_a_second_init_accepts_the_existing_mapping(self):
        Order.init()
        self.assertEqual(Order.get(id=3).placed.day, 3)

    def test_a_stale_copy_cannot_be_saved(self):
        first, second = Order.get(id=1), Order.get(id=1)
        first.state = "paid"
        self.assertEqual(first.save(), "updated")
        with self.assertRaises(ConflictError):
            second.save()
        with self.assertRaises(ConflictError):
            second.update(state="lost")
        self.assertEqual(Order.get(id=1).state, "paid")

    def test_a_search_filters_sorts_and_aggregates(self):
        search = Order.search().query("match", title="red").filter("term", state="open")
        search.aggs.metric("units", "sum", field="units")
        response = search.sort("-placed")[:3].execute()
        self.assertEqual([it.meta.id for it in response], ["15", "13", "11"])
        self.assertIsInstance(response[0], Order)
        self.assertEqual(
            (search.count(), response.aggregations["units"].value), (8, 64)
        )

    def test_a_scroll_and_a_point_in_time_each_return_every_document(self):
        for orders in Order.search().scan(), Order.search().iterate():
            self.assertEqual(sorted(it.units for it in orders), list(range(1, 21)))

    def test_a_search_deletes_what_it_finds(self):
        self.assertEqual(Order.search().query("term", state="paid").delete().deleted, 5)
        self.assertEqual(Order.search().count(), 15)


if __name__ == "__main__":
    unittest.main(warnings="ignore")
