"""The analyzers to compare, each with the kind of text that suits it. Each is named "it"."""

from collections.abc import Iterator
from typing import Any

from opensearch import Json

WITH_ANALYZER = [
    "danish",
    "dutch",
    "english",
    "finnish",
    "french",
    "german",
    "hungarian",
    "italian",
    "norwegian",
    "portuguese",
    "russian",
    "spanish",
    "swedish",
]
LANGUAGES = [*WITH_ANALYZER, "romanian", "turkish"]
CAMEL_CASE = (
    r"([^\p{L}\d]+)|(?<=\D)(?=\d)|(?<=\d)(?=\D)|(?<=[\p{L}&&[^\p{Lu}]])(?=\p{Lu})"
)
SYNONYMS = [
    "ny, new york, big apple",
    "new york city => nyc, big city",
    "tv, tv set",
    "usa => united states america",
    "wi fi, wifi",
    "# a comment",
    "CAT, small\\, furry",
]
WORDNET = [
    "s(100000001,1,'tv',n,1,0).",
    "s(100000001,2,'tv set',n,1,0).",
    "s(100000002,1,'ny',n,1,0).",
]

Case = tuple[str, Json]


def of(type_name: str, **parameters: Any) -> Json:
    return {"type": type_name, **parameters}


def custom(
    tokenizer: Json | str, *filters: Json | str, chars: tuple[Json | str, ...] = ()
) -> Json:
    analysis: Json = {}

    def name(section: str, step: Json | str) -> str:
        if isinstance(step, str):
            return step
        defined = analysis.setdefault(section, {})
        defined[f"s{len(defined)}"] = step
        return f"s{len(defined) - 1}"

    analyzer = {
        "char_filter": [name("char_filter", it) for it in chars],
        "tokenizer": name("tokenizer", tokenizer),
        "filter": [name("filter", it) for it in filters],
    }
    return {**analysis, "analyzer": {"it": analyzer}}


def analyzers() -> Iterator[Case]:
    for group in (
        built_in,
        stemmers,
        char_filters,
        tokenizers,
        filters,
        graphs,
        invalid,
    ):
        yield from group()


def built_in() -> Iterator[Case]:
    plain = "standard simple whitespace keyword stop pattern fingerprint"
    for kind, analyzer in [
        *((name, of(name)) for name in WITH_ANALYZER),
        *(("any", of(name)) for name in plain.split()),
        *(
            (it.lower(), of("snowball", language=it))
            for it in ["English", "German", "French", "Turkish"]
        ),
        ("cjk", of("cjk")),
        ("any", of("standard", max_token_length=5, stopwords="_english_")),
        ("any", of("stop", stopwords=["café", "_french_"])),
        ("any", of("pattern", pattern=CAMEL_CASE, lowercase=False, stopwords="the")),
        (
            "any",
            of("fingerprint", separator="+", max_output_size=90, stopwords="_english_"),
        ),
        (
            "english",
            of("english", stopwords="_none_", stem_exclusion=["ferries", "ponies"]),
        ),
        ("german", of("german", stopwords=["die"], stem_exclusion=["fähren"])),
    ]:
        yield kind, {"analyzer": {"it": analyzer}}


def stemmers() -> Iterator[Case]:
    others = (
        "porter2 minimal_english possessive_english light_french minimal_french light_german "
        "minimal_german light_italian light_portuguese light_spanish"
    )
    for name in [*LANGUAGES, *others.split()]:
        kind = "english" if name == "porter2" else name.split("_")[-1]
        yield kind, custom("standard", "lowercase", of("stemmer", language=name))
    yield "english", custom("standard", of("snowball", language="Porter"))
    yield (
        "english",
        custom("standard", "keyword_repeat", "porter_stem", "remove_duplicates"),
    )
    yield (
        "english",
        custom("standard", of("keyword_marker", keywords_pattern=".*ing"), "snowball"),
    )
    yield (
        "english",
        custom(
            "standard", of("stemmer_override", rules=["ponies, were => x"]), "stemmer"
        ),
    )
    yield (
        "turkish",
        custom("standard", "apostrophe", of("lowercase", language="turkish")),
    )
    yield (
        "german",
        custom(
            "standard",
            of("dictionary_decompounder", word_list=["karte", "karten", "ten"]),
        ),
    )


def char_filters() -> Iterator[Case]:
    mapping = of(
        "mapping",
        mappings=["é => e", "ö => oe", "Wi-Fi => w", "Wi => x", "' =>", "- => \\u0020"],
    )
    yield "html", custom("keyword", chars=("html_strip",))
    yield "html", custom("standard", chars=("html_strip", mapping))
    yield (
        "html",
        custom("whitespace", chars=(of("html_strip", escaped_tags=["b", "br"]),)),
    )
    yield "any", custom("standard", chars=(mapping,))
    yield "parts", custom(of("ngram"), chars=(mapping,))
    for pattern, replacement in [
        (r"(\d+)-(?=\w)", "$1_"),
        (r"(?<=\p{Lower})(?=\p{Upper})", " "),
        (r"\b(?<first>\w)\w*$", "${first}\\$"),
        (r"(?i)WI|\s+", ""),
    ]:
        step = of("pattern_replace", pattern=pattern, replacement=replacement)
        yield "parts", custom("whitespace", chars=(step,))


def tokenizers() -> Iterator[Case]:
    definitions: list[Json | str] = [
        "standard",
        "letter",
        "lowercase",
        "ngram",
        "edge_ngram",
        "pattern",
        of("whitespace", max_token_length=4),
        of("ngram", min_gram=2, max_gram=3, token_chars=["letter", "digit"]),
        of(
            "edge_ngram",
            min_gram=2,
            max_gram=9,
            token_chars=["symbol", "punctuation", "custom"],
            custom_token_chars="eéaf",
        ),
        of("char_group", tokenize_on_chars=["whitespace", "-", "\\n", "digit"]),
        of("pattern", pattern=r"(\w)(\w+)", group=2),
        of(
            "pattern", pattern=r"^.|the|.$", flags="CASE_INSENSITIVE|MULTILINE", group=0
        ),
        of("simple_pattern", pattern="[a-f]{2}|ca|caf.|\\d+"),
        of("simple_pattern_split", pattern='[ ,]|"é"'),
    ]
    for tokenizer in definitions:
        yield "any", custom(tokenizer)
    yield "addresses", custom("uax_url_email")
    yield "addresses", custom("classic", "classic")
    yield "addresses", custom(of("classic", max_token_length=6))
    variants: list[Json] = [
        {},
        {"skip": 1},
        {"reverse": True},
        {"reverse": True, "skip": 2},
        {"delimiter": "-", "replacement": "é"},
    ]
    for options in variants:
        yield "paths", custom(of("path_hierarchy", **options))


def filters() -> Iterator[Case]:
    plain = (
        "uppercase asciifolding cjk_width decimal_digit german_normalization elision apostrophe "
        "scandinavian_folding scandinavian_normalization reverse unique limit fingerprint ngram "
        "edge_ngram shingle"
    )
    steps: list[Json | str] = [
        *plain.split(),
        of("lowercase", language="greek"),
        of("asciifolding", preserve_original=True),
        of("stop", ignore_case=True),
        of("elision", articles=["L"], articles_case=True),
        of("length", min=2, max=4),
        of("limit", max_token_count=3),
        of("keep", keep_words=["THE"], keep_words_case=True),
        of("keep_types", types=["<NUM>", "<IDEOGRAPHIC>"], mode="exclude"),
        of("ngram", min_gram=3, max_gram=4, preserve_original=True),
        of("edge_ngram", min_gram=2, max_gram=5),
        of("edge_ngram", min_gram=2, max_gram=3, preserve_original=True),
        of("pattern_replace", pattern="[aeé]", replacement="<$0>", all=False),
        of("pattern_capture", patterns=[r"(\p{Lu}\p{Ll}+)", r"((\d)\d*)"]),
        of("pattern_capture", patterns=[r"(\p{Ll}+)"], preserve_original=False),
        of("multiplexer", filters=["lowercase, stop", "asciifolding, uppercase"]),
    ]
    for step in steps:
        yield "any", custom("standard", step)
    yield "parts", custom(of("pattern", pattern="-"), "trim", of("truncate", length=3))
    yield (
        "parts",
        custom(
            "whitespace", of("delimited_payload", delimiter="$", encoding="identity")
        ),
    )
    yield "cjk", custom("standard", of("cjk_bigram", output_unigrams=True))
    yield (
        "cjk",
        custom("standard", "cjk_width", of("cjk_bigram", ignored_scripts=["hiragana"])),
    )


def graphs() -> Iterator[Case]:
    steps: list[Json | str] = [
        "shingle",
        "unique",
        of("shingle", max_shingle_size=4, filler_token="", token_separator="+"),
        of("shingle", min_shingle_size=3, max_shingle_size=4, output_unigrams=False),
        of("shingle", output_unigrams=False, output_unigrams_if_no_shingles=True),
        of("common_grams", common_words=["new", "tv"]),
        of("common_grams", common_words=["new", "tv"], query_mode=True),
    ]
    for step in steps:
        yield "phrases", custom("standard", "stop", step)
    for name in ["synonym", "synonym_graph"]:
        step = of(name, synonyms=SYNONYMS)
        yield "phrases", custom("standard", "lowercase", step)
        yield "phrases", custom("standard", "stop", "porter_stem", step)
        yield "phrases", custom("standard", step, "flatten_graph")
        yield "phrases", custom("standard", {**step, "expand": False})
        yield (
            "phrases",
            custom("standard", of(name, synonyms=WORDNET, format="wordnet")),
        )
        yield (
            "phrases",
            custom(
                "standard",
                "stop",
                of(
                    name,
                    synonyms=["the, tv, set", "usa => states of a, us"],
                    lenient=True,
                ),
            ),
        )
    yield (
        "phrases",
        custom(
            "standard", "stop", of("synonym_graph", synonyms=SYNONYMS), "flatten_graph"
        ),
    )
    for name in ["word_delimiter", "word_delimiter_graph"]:
        variants: list[Json] = [
            {},
            {"preserve_original": True},
            {"catenate_words": True, "catenate_numbers": True},
            {"catenate_all": True, "preserve_original": True, "catenate_words": True},
            {"catenate_all": True, "generate_number_parts": False},
            {"catenate_words": True, "generate_word_parts": False},
            {
                "split_on_case_change": False,
                "split_on_numerics": False,
                "stem_english_possessive": False,
            },
            {
                "type_table": ["$ => DIGIT", "_ => ALPHA"],
                "protected_words": ["Wi-"],
                "adjust_offsets": False,
            },
        ]
        for options in variants:
            yield "parts", custom("whitespace", "stop", of(name, **options))
        yield "any", custom("whitespace", "asciifolding", name)
    yield (
        "parts",
        custom(
            "whitespace", of("word_delimiter_graph", catenate_all=True), "flatten_graph"
        ),
    )


def invalid() -> Iterator[Case]:
    """Definitions that OpenSearch rejects."""
    for analysis in [
        custom("missing"),
        custom("standard", "missing"),
        custom(of("ngram", min_gram=1, max_gram=3)),
        custom(of("edge_ngram", min_gram=3, max_gram=2)),
        custom(of("pattern", pattern="(")),
        custom("standard", of("elision")),
        custom("standard", of("shingle", max_shingle_size=5)),
        custom("standard", of("synonym", synonyms=["a => b => c"])),
        custom("standard", "stop", of("synonym", synonyms=["the, a"])),
        custom("standard", "shingle", of("synonym", synonyms=["a, b"])),
        custom("standard", chars=(of("mapping", mappings=["a"]),)),
        {"analyzer": {"it": {"filter": ["lowercase"]}}},
        {"normalizer": {"it": {"filter": ["stop"]}}},
    ]:
        yield "any", analysis
