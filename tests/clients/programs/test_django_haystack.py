"""django-haystack with its Elasticsearch 7 backend, and the analyzers that it installs."""

import datetime
import unittest

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models
from server import URL

settings.configure(
    INSTALLED_APPS=["haystack"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    USE_TZ=False,
    HAYSTACK_CONNECTIONS={
        "default": {
            "ENGINE": "haystack.backends.elasticsearch7_backend.Elasticsearch7SearchEngine",
            "URL": URL,
            "INDEX_NAME": "app-notes",
            "SILENTLY_FAIL": False,
        }
    },
)
django.setup()

# These modules read the settings when they are imported.
from haystack import connections, indexes
from haystack.query import SearchQuerySet


class Note(models.Model):
    title = models.TextField()
    body = models.TextField()
    author = models.TextField()
    written = models.DateTimeField()

    class Meta:
        app_label = "haystack"


class NoteIndex(indexes.SearchIndex, indexes.Indexable):
    text = indexes.CharField(document=True, model_attr="body")
    title = indexes.EdgeNgramField(model_attr="title")
    author = indexes.CharField(model_attr="author", faceted=True)
    written = indexes.DateTimeField(model_attr="written")

    def get_model(self):
        return Note


NOTES = [
    ("Harbour walls", "The ferries are sailing at dawn", "ann", (2024, 1, 10)),
    ("Harvest", "A ferry sailed with the apples", "bob", (2024, 1, 20)),
    ("Lighthouse", "Keepers polish the lantern", "ann", (2024, 3, 5)),
]


def titles(results):
    return [result.title for result in results.order_by("written")]


class SearchTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with connection.schema_editor() as editor:
            editor.create_model(Note)
        for title, body, author, date in NOTES:
            written = datetime.datetime(*date)
            Note.objects.create(title=title, body=body, author=author, written=written)
        connections["default"].get_unified_index().build(indexes=[NoteIndex()])
        call_command("rebuild_index", interactive=False, verbosity=0)

    def test_words_are_stemmed(self):
        both = ["Harbour walls", "Harvest"]
        self.assertEqual(titles(SearchQuerySet().auto_query("ferry sails")), both)
        self.assertEqual(titles(SearchQuerySet().auto_query("ferry -apple")), both[:1])
        self.assertEqual(
            titles(SearchQuerySet().auto_query('"ferry sailed"')), both[1:]
        )

    def test_autocomplete_and_fuzzy_search(self):
        found = SearchQuerySet().autocomplete(title="har")
        self.assertEqual(titles(found), ["Harbour walls", "Harvest"])
        found = SearchQuerySet().filter(content__fuzzy="lantren")
        self.assertEqual(titles(found), ["Lighthouse"])

    def test_ranges_and_facets(self):
        later = SearchQuerySet().filter(written__gte=datetime.datetime(2024, 1, 15))
        self.assertEqual(titles(later), ["Harvest", "Lighthouse"])
        counts = SearchQuerySet().facet("author").facet_counts()
        self.assertEqual(counts["fields"]["author"], [("ann", 2), ("bob", 1)])
        self.assertEqual(
            titles(SearchQuerySet().narrow("author_exact:bob")), ["Harvest"]
        )

    def test_highlighting(self):
        (result,) = SearchQuerySet().filter(content="keeper").highlight()
        self.assertEqual(result.highlighted, ["<em>Keepers</em> polish the lantern"])

    def test_an_update_removes_deleted_rows(self):
        written = datetime.datetime(2020, 1, 1)
        note = Note.objects.create(
            title="Draft", body="x", author="cy", written=written
        )
        call_command("update_index", verbosity=0)
        self.assertEqual(SearchQuerySet().count(), 4)
        note.delete()
        call_command("update_index", remove=True, verbosity=0)
        self.assertEqual(SearchQuerySet().count(), 3)


if __name__ == "__main__":
    unittest.main()
