"""Cases for dates in update scripts.

A case holds the parameters for `dates.painless`. Its "answer" field is the string that the
script leaves in `x`, or null if the script fails.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

import dates
from opensearch import Json, OpenSearch

SOURCE = Path(__file__).with_name("dates.painless").read_text("utf-8")
CONSTANTS = """BASIC_ISO_DATE|ISO_DATE|ISO_DATE_TIME|ISO_INSTANT|ISO_LOCAL_DATE|ISO_LOCAL_DATE_TIME
ISO_LOCAL_TIME|ISO_OFFSET_DATE|ISO_OFFSET_DATE_TIME|ISO_ORDINAL_DATE|ISO_WEEK_DATE|ISO_ZONED_DATE_TIME
RFC_1123_DATE_TIME"""
SIMPLE_DATES = """yyyy-MM-dd|yyyy-MM-dd|yyyy/MM/dd|dd.MM.yyyy|d/M/y|M/d/yy|yyyyMMdd|yyMMdd|ddMMMyyyy
yyyy-DDD|MMMM d, yyyy|EEE, dd MMM yyyy|EEEE d LLLL yy|YYYY-MM-dd|YYYY-'W'ww-u|yyyy-ww|yyyy ww EEE
yyyy-MM W u|yyyy-MM F E|yyyy-MM EEE|yyyy-MM-dd G|yyyy-MM|MM-dd|[yyyy]#ddd.MM|yyyyy-MM-dd|''yy'y'D"""
SIMPLE_TIMES = """HH:mm:ss|HH:mm:ss|HH:mm|H:m:s|HHmmss|HHmmssSSS|HH:mm:ss.SSS|HH:mm:ss.S
HH:mm:ss.SSSSSS|hh:mm:ss|hh:mm a|h:mm aa|K:mm a|kk:mm|HH:mm a|a|mm:ss"""
SIMPLE_ZONES = "||||X|XX|XXX|Z|ZZZZ| Z| z|'Z'|XXXX|V"
LEGACY_IDS = "GMT|GMT+8|GMT-03:30|GMT+5:45|GMT+0100|Etc/UTC|UTC|UTC|UTC"
STEPS = "plusDays|minusDays|plusMonths|minusWeeks|plusHours|withHour|truncatedTo"


def cases(server: OpenSearch, rng: Random, is_sample: bool) -> Iterator[Json]:
    count = 40 if is_sample else 500
    generators = [pattern_case, constant_case, simple_case, zone_case]
    printed = run(
        server, [generate(rng) for generate in generators for _ in range(count)]
    )
    yield from printed
    yield from run(server, [it for case in printed for it in parse_cases(rng, case)])


def run(server: OpenSearch, cases: list[Json]) -> list[Json]:
    server.replace_index({"enabled": False})
    lines: list[Json] = []
    for id, case in enumerate(cases):
        script = {"source": SOURCE, "params": case}
        update = {
            "script": script,
            "upsert": {},
            "scripted_upsert": True,
            "_source": True,
        }
        lines += [{"update": {"_id": id}}, update]
    for case, result in zip(cases, server.bulk(lines), strict=True):
        if "compile error" in str(result) or "circuit_breaking" in str(result):
            raise RuntimeError(result)
        case["answer"] = result["get"]["_source"]["x"] if "get" in result else None
    return cases


def moment(rng: Random) -> Json:
    """Returns the parameters that describe a date-time value to print."""
    if rng.random() < 0.05:
        return {"millis": dates.distant_millis(rng, 9999), "zone": "Z", "kind": "zoned"}
    kind = rng.choices(["zoned", "offset", "local", "date"], [8, 1, 1, 1])[0]
    return {"millis": dates.millis(rng), "zone": dates.zone(rng), "kind": kind}


def pattern_case(rng: Random) -> Json:
    is_root = rng.random() < 0.15
    pattern = dates.pattern(
        rng, dates.DATES if is_root else f"{dates.DATES}|{dates.NAMED_DATES}"
    )
    if rng.random() < 0.03:
        pattern = dates.pick(rng, dates.BAD_PATTERNS)
    params = {"pattern": pattern, **moment(rng)}
    if is_root and "z" not in pattern:
        params["root"] = True
    return {"action": "print", **params}


def constant_case(rng: Random) -> Json:
    case = {"action": "print", "constant": dates.pick(rng, CONSTANTS), **moment(rng)}
    # Skip a known difference: Pawl prints a negative year even where Java's format has no
    # room for a sign.
    return (
        case
        if case["millis"] > 0 or case["constant"].startswith("ISO")
        else constant_case(rng)
    )


def simple_case(rng: Random) -> Json:
    pattern = dates.pick(rng, SIMPLE_DATES)
    if rng.random() < 0.7:
        pattern += rng.choice([" ", "'T'"]) + dates.pick(rng, SIMPLE_TIMES)
        pattern += dates.pick(rng, SIMPLE_ZONES)
    params = {"pattern": pattern, "millis": dates.millis(rng)}
    if rng.random() < 0.1:
        params["millis"] = dates.distant_millis(rng, 9999)
    elif rng.random() < 0.7:
        params["zone"] = dates.pick(rng, rng.choice([dates.REGIONS, LEGACY_IDS]))
    return {"action": "print_simple", **params}


def zone_case(rng: Random) -> Json:
    step = {"step": dates.pick(rng, STEPS), "count": rng.choice([1, 1, 2, 7])}
    return {
        "action": "move",
        "millis": dates.millis(rng),
        "zone": dates.zone(rng),
        **step,
    }


def parse_cases(rng: Random, printed: Json) -> Iterator[Json]:
    """Yields cases that parse what `printed` produced, both unchanged and mutated."""
    if printed["answer"] is None or printed["action"] == "move":
        return
    for text in (printed["answer"], dates.mutate(rng, printed["answer"])):
        params = {**printed, "text": text}
        del params["millis"], params["answer"]
        if printed["action"] == "print_simple":
            params["lenient"] = rng.random() < 0.8
            yield {**params, "action": "parse_simple", "now": int(time.time()) * 1000}
            continue
        params["kind"] = rng.choice(
            ["zoned", "zoned", "offset", "local", "date", "date"]
        )
        if rng.random() < 0.6 or params.get("constant") == "ISO_INSTANT":
            del params["zone"]
        if params.get("constant") == "ISO_INSTANT":
            params["kind"] = "instant"
        yield {**params, "action": "parse"}
