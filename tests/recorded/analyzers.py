"""Cases for custom and language analyzers: a definition, texts, and OpenSearch's tokens for them.

A full run also takes words from Debian's word lists and sentences from its fortune files, where
they are installed: wamerican, wngerman, wfrench, hunspell-ru, fortunes-de, fortunes-zh and so on.
"""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random

from definitions import LANGUAGES, analyzers
from opensearch import Json, OpenSearch
from words import TEXTS, mixed_text

SENTENCES = dict(
    line.split(": ", 1)
    for line in Path(__file__)
    .with_name("sentences.txt")
    .read_text("utf-8")
    .splitlines()
)
WORD_LISTS = {
    "english": "dict/american-english",
    "finnish": "dict/finnish",
    "german": "dict/ngerman",
    "hungarian": "hunspell/hu_HU.dic",
    "norwegian": "dict/bokmaal",
    "romanian": "hunspell/ro_RO.dic",
    "russian": "hunspell/ru_RU.dic",
    "turkish": "hunspell/tr_TR.dic",
}
PROSE = ["literature", "de/zitate", "chinese", "tang300"]
# Texts of each kind are random sequences of these pieces.
PIECES = {
    "phrases": [
        "new",
        "york",
        "city",
        "ny",
        "big",
        "apple",
        "the",
        "of",
        "a",
        "tv",
        "set",
        "usa",
        "united",
        "states",
        "wi",
        "fi",
        "Cat",
    ],
    "parts": [*"aBé1-_'s$ ", "Wi", "fi", "XL", "500", "'s", " ", " the "],
    "html": [
        "<b>",
        "</b>",
        "<p>",
        "</P>",
        "<br/>",
        "<a href='x>y' id=z>",
        '<img src="a.png" />',
        "<!-- c -->",
        "<script>a<b</script>",
        "<style>p{}</style>",
        "<![CDATA[<i>]]>",
        "<!DOCTYPE html>",
        "<?xml v?>",
        "&amp;",
        "&eacute;",
        "&nbsp;",
        "&#233;",
        "&#x4e2d;",
        "&no;",
        "& ",
        " < ",
        ">",
        "word",
        "größe",
        "中",
        " ",
        " ",
    ],
    "addresses": [
        "bob",
        "a.b",
        "@",
        "example.com",
        "mail-1.example.org",
        "http://",
        "https://",
        "/path",
        "?q=1",
        "#top",
        ":80",
        "10.0.0.1",
        "U.S.A.",
        "AT&T",
        "it's",
        "x-15",
        ".",
        ",",
        " ",
        " ",
        " ",
        "größe",
    ],
    "paths": [*"/-.é", "/", "usr", "a b"],
    "cjk": [*"中文搜索引擎のはカタｶﾞﾊﾟｳ한국，。 Ａ1", "the ", "ＡＢ"],
}


def cases(server: OpenSearch, rng: Random, is_sample: bool) -> Iterator[Json]:
    for kind, analysis in analyzers():
        case: Json = {"analysis": analysis}
        try:
            server.replace_index({}, analysis)
        except RuntimeError:
            yield case
            continue
        pairs = ([text, tokens(server, text)] for text in texts(kind, rng, is_sample))
        # Lucene can split a surrogate pair, and half of one is not text.
        case["texts"] = [it for it in pairs if not re.search(r"\\ud[89a-f]", repr(it))]
        yield case


def tokens(server: OpenSearch, text: str) -> list[list[str | int]]:
    response = server.post("_analyze", {"analyzer": "it", "text": text})
    names = ["token", "start_offset", "end_offset", "type", "position"]
    return [
        [*(token[name] for name in names), token.get("positionLength", 1)]
        for token in response["tokens"]
    ]


def texts(kind: str, rng: Random, is_sample: bool) -> Iterator[str]:
    if kind in PIECES:
        separator = " " if kind == "phrases" else ""
        for _ in range(4 if is_sample else 300):
            yield separator.join(rng.choices(PIECES[kind], k=rng.randrange(1, 10)))
    elif kind in LANGUAGES:
        yield SENTENCES[kind]
        words = [] if is_sample else read(WORD_LISTS.get(kind, f"dict/{kind}")).split()
        for _ in range(200 if words else 0):
            yield " ".join(word.split("/")[0] for word in rng.choices(words, k=100))
    else:
        yield SENTENCES["any"]
    if not is_sample and kind in ("any", "cjk", "english", "german"):
        yield from ["", *SENTENCES.values()]
        yield from (text[:200] for text in TEXTS)
        yield from (mixed_text(rng) for _ in range(60))
        for prose in filter(None, (read(f"games/fortunes/{name}") for name in PROSE)):
            starts = (rng.randrange(len(prose)) for _ in range(25))
            yield from (prose[start : start + 200] for start in starts)


@cache
def read(name: str) -> str:
    path = Path("/usr/share", name)
    data = path.read_bytes() if path.exists() else b""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")
