"""django-elasticsearch-dsl, with a nested field and a custom analyzer."""

import io
import unittest

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models
from server import URL, request

INDEX = "app-products"
settings.configure(
    INSTALLED_APPS=["django_elasticsearch_dsl"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    ELASTICSEARCH_DSL={"default": {"hosts": URL}},
)
django.setup()

# These modules read the settings when they are imported.
from django_elasticsearch_dsl import Document, fields
from django_elasticsearch_dsl.registries import registry
from elasticsearch.dsl import Q, analyzer


class Product(models.Model):
    name = models.TextField()
    description = models.TextField()

    class Meta:
        app_label = "django_elasticsearch_dsl"


class Variant(models.Model):
    product = models.ForeignKey(Product, models.CASCADE, related_name="variants")
    colour = models.TextField()
    price = models.IntegerField()

    class Meta:
        app_label = "django_elasticsearch_dsl"


HTML = analyzer(
    "html",
    tokenizer="standard",
    filter=["lowercase", "asciifolding", "stop", "snowball"],
    char_filter=["html_strip"],
)


@registry.register_document
class ProductDocument(Document):
    description = fields.TextField(analyzer=HTML, fields={"raw": fields.KeywordField()})
    variants = fields.NestedField(
        properties={"colour": fields.KeywordField(), "price": fields.IntegerField()}
    )

    class Index:
        name = INDEX

    class Django:
        model = Product
        fields = ("name",)
        related_models = (Variant,)

    def get_instances_from_related(self, variant):
        return variant.product


def names(search):
    return sorted(hit.name for hit in search)


def with_variant(colour, max_price):
    both = Q("term", variants__colour=colour) & Q(
        "range", variants__price={"lte": max_price}
    )
    return ProductDocument.search().query(
        "nested", path="variants", query=both, inner_hits={}
    )


class CatalogueTest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        with connection.schema_editor() as editor:
            editor.create_model(Product)
            editor.create_model(Variant)
        # These calls send no signals, so only the rebuild can index the rows.
        kettle, boots = Product.objects.bulk_create(
            [
                Product(name="kettle", description="<b>Boiling</b> water for the café"),
                Product(name="boots", description="<p>Made for walking in water</p>"),
            ]
        )
        Variant.objects.bulk_create(
            [
                Variant(product=kettle, colour="red", price=40),
                Variant(product=kettle, colour="blue", price=20),
                Variant(product=boots, colour="red", price=25),
            ]
        )
        call_command(
            "search_index", "--rebuild", "-f", "--refresh", stdout=io.StringIO()
        )

    def test_the_analyzer_strips_folds_and_stems(self):
        def matching(text):
            return names(ProductDocument.search().query("match", description=text))

        self.assertEqual(matching("boils CAFE"), ["kettle"])
        self.assertEqual(matching("walked"), ["boots"])
        self.assertEqual(matching("waters"), ["boots", "kettle"])
        self.assertEqual(matching("the b p"), [])

    def test_a_nested_query_matches_within_one_variant(self):
        search = with_variant("red", 30)
        (hit,) = search
        self.assertEqual(hit.name, "boots")
        self.assertEqual([it.price for it in hit.meta.inner_hits.variants], [25])
        self.assertEqual([it.name for it in search.to_queryset()], ["boots"])

    def test_facets_count_variants(self):
        search = ProductDocument.search()[:0]
        variants = search.aggs.bucket("variants", "nested", path="variants")
        colours = variants.bucket("colours", "terms", field="variants.colour")
        colours.metric("cheapest", "min", field="variants.price")
        buckets = search.execute().aggregations.variants.colours.buckets
        self.assertEqual(
            [(it.key, it.doc_count, it.cheapest.value) for it in buckets],
            [("red", 2, 25), ("blue", 1, 20)],
        )

    def test_saving_and_deleting_rows_updates_the_index(self):
        lamp = Product.objects.create(name="lamp", description="Bright")
        variant = Variant.objects.create(product=lamp, colour="green", price=9)
        self.assertEqual(names(with_variant("green", 10)), ["lamp"])
        variant.price = 11
        variant.save()
        self.assertEqual(names(with_variant("green", 10)), [])
        path = f"/{INDEX}/_doc/{lamp.pk}"
        self.assertIsNotNone(request("GET", path))
        lamp.delete()
        self.assertIsNone(request("GET", path))


if __name__ == "__main__":
    unittest.main()
