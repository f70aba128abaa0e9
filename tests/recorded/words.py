"""Cases for the analyzers: a text, and the tokens that OpenSearch produces from it."""

from collections.abc import Iterator
from pathlib import Path
from random import Random

from opensearch import Json, OpenSearch

TEXTS = Path(__file__).with_name("texts.txt").read_text("utf-8").rstrip().split("\n")
# "lowercase" is a normalizer, not an analyzer.
ANALYZERS = ["standard", "simple", "whitespace", "keyword", "lowercase"]
# A few characters of each class that the standard tokenizer has a rule for.
WORD_CHARS = "aZéאב19٣アｶ_‿.:',;\"’- \n\u0301\u00ad\u200d\u200b漢々あ한กั𐐒"
EMOJI_CHARS = (
    "👍👩❤©ℹ🏽🇳🇴#1_a \u200d\u200d\ufe0f\ufe0f\ufe0e\u20e3\u0301\U000e0067\U000e007f"
)
# Each code point is tested in all of these contexts, which together identify its class.
CONTEXTS = [
    "{0}",
    "a{0}a",
    "1{0}1",
    "{0}{0}ア",
    'א"{0}',
    "ก{0}",
    "👍\u200d{0}",
    "{0}\ufe0f\u0301",
]
# Code points to skip. Java 25 has the letters and case mappings of Unicode 16, while Rust
# also has these newer ones.
NEWER_CASES = {0xA7CE, 0xA7D2, 0xA7D4, *range(0x16EA0, 0x16EB9)}


def cases(server: OpenSearch, rng: Random, is_sample: bool) -> Iterator[Json]:
    server.replace_index({})
    for text in TEXTS:
        yield from (
            case(server, analyzer, text)
            for analyzer in ANALYZERS
            if analyzer != "keyword"
        )
    yield from (case(server, "keyword", text) for text in ["", *TEXTS[:3]])
    for _ in range(150 if is_sample else 4000):
        yield case(server, rng.choices(ANALYZERS, [12, 2, 2, 1, 1])[0], mixed_text(rng))
    for _ in range(6 if is_sample else 400):
        yield case(server, rng.choice(ANALYZERS[:3]), long_words(rng))
    if not is_sample:
        yield from every_code_point(server)


def case(server: OpenSearch, analyzer: str, text: str) -> Json:
    kind = "normalizer" if analyzer == "lowercase" else "analyzer"
    tokens = server.post("_analyze", {kind: analyzer, "text": text})["tokens"]
    # Pawl numbers tokens consecutively, so positions are checked here and not recorded.
    if [token["position"] for token in tokens] != list(range(len(tokens))):
        raise RuntimeError(f"the positions in {text!r} have a gap")
    return {
        "analyzer": analyzer,
        "text": text,
        "tokens": [token["token"] for token in tokens],
    }


def mixed_text(rng: Random) -> str:
    if rng.random() < 0.7:
        alphabet = rng.choice([WORD_CHARS, EMOJI_CHARS, "".join(map(chr, range(128)))])
        return "".join(rng.choices(rng.sample(alphabet, 10), k=30))
    pieces = []
    for text in rng.choices(TEXTS, k=8):
        start = rng.randrange(text.index(":"), len(text))
        pieces.append(text[start : start + rng.randrange(1, 8)])
    return "".join(pieces)


def long_words(rng: Random) -> str:
    """Returns a text with a run of one character that ends near the token length limit."""
    alphabet = WORD_CHARS + EMOJI_CHARS
    run = rng.choice("aÉ1_ก𐐒\u200d" + rng.choice(alphabet))
    length = rng.choice([127, 254, 254, 510]) + rng.randrange(-3, 3)
    return (
        rng.choice(alphabet)
        + run * length
        + "".join(rng.choices(alphabet + "a.1" * 9, k=8))
    )


def every_code_point(server: OpenSearch) -> Iterator[Json]:
    points = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200)]
    for start in range(0, len(points), 256):
        chars = [chr(it) for it in points[start : start + 256] if it not in NEWER_CASES]
        # The large blocks of ideographs behave uniformly, so one context is enough for them.
        is_ideographic = (
            "\u3400" <= chars[0] < "\u9f00" or "\U00020000" <= chars[0] < "\U000e0000"
        )
        contexts = CONTEXTS[:1] if is_ideographic else CONTEXTS
        text = " ".join(context.format(char) for char in chars for context in contexts)
        yield case(server, "standard", text)
        yield from (
            case(server, it, "".join(chars))
            for it in ("simple", "whitespace", "lowercase")
        )
