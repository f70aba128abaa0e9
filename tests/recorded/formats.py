"""Cases for the `format` of mappings and queries: printing, indexing and range bounds.

The inputs are what OpenSearch prints in each format, both unchanged and mutated. A case's
"answer" field holds OpenSearch's result, or null if OpenSearch rejects the input.
"""

import re
from collections.abc import Iterator
from random import Random

import dates
from opensearch import Json, OpenSearch

DEFAULT = "strict_date_optional_time||epoch_millis"
# These also have a strict form.
NAMES = """date_optional_time date date_time date_time_no_millis date_hour date_hour_minute
date_hour_minute_second date_hour_minute_second_fraction date_hour_minute_second_millis year
year_month year_month_day hour hour_minute hour_minute_second hour_minute_second_fraction
hour_minute_second_millis time time_no_millis t_time t_time_no_millis ordinal_date ordinal_date_time
ordinal_date_time_no_millis week_date week_date_time week_date_time_no_millis weekyear weekyear_week
weekyear_week_day basic_week_date basic_week_date_time basic_week_date_time_no_millis"""
OTHER_NAMES = """iso8601 strict_date_optional_time_nanos basic_date basic_date_time
basic_date_time_no_millis basic_ordinal_date basic_ordinal_date_time basic_ordinal_date_time_no_millis
basic_time basic_time_no_millis basic_t_time basic_t_time_no_millis week_year epoch_millis epoch_second
epoch_micros dateOptionalTime strictDateHourMinute 8uuuu-MM-dd rfc3339_lenient"""
# Patterns from which OpenSearch drops a field and Pawl does not. Each maps to the pattern
# and the text suffix that make OpenSearch compute what Pawl does.
EQUIVALENTS = {
    "yyyy-MM-dd hh:mm:ss": ("yyyy-MM-dd hh:mm:ss a", " AM"),
    "dd/MM/yy K:mm": ("dd/MM/yy K:mm a", " AM"),
    "YYYY-MM-dd": ("yyyy-MM-dd", ""),
    "YYYY-MM-dd'T'HH:mm:ssZ": ("yyyy-MM-dd'T'HH:mm:ssZ", ""),
}
EPOCHS = "0|-0|1|-1|+1|007|1.|1.5|.5|1.9999|1.0000001|1.1234567891|1e3|1716398763.001| 1|-|NaN|"
# Values that a random mutation is unlikely to produce.
EDGE_VALUES = {
    "epoch_millis": f"{EPOCHS}|-1.5|-0.001|9223372036854775808",
    "epoch_micros": f"{EPOCHS}|-1.5|-1000|-1001",
    "epoch_second": EPOCHS.replace("|-0|", "|"),
    "strict_date_optional_time": """2024|2024-11|2024-13|2024-1|24-11-05|20241105|12024-11-05|0000-01-01
+12024-11-05|-0001-12-31|9999-12-31T23:59:59.999Z|2024-11-05T|2024-11-05TZ|2024-11-05T10Z|2024-11T10
2024-11-05Z|2024-11-05 10:00|2024-11-05T24:00|2024-11-05T23:59:60|2024-11-05T10:00:00.|2023-02-29
2024-11-05T10:00:00.1234567891|2024-11-05T10:00.5|2024-11-05T10:00:00+01:00[Europe/Paris]
2024-03-31T02:30Europe/Paris|2024-10-27T02:30Europe/Paris|2024-11-05T10:00Zulu""",
    "strict_date": "2023-02-29|2023-02-32",
    "yyyy-MM-dd||yyyy-dd-MM": "2024-25-03|2024-03-25",
    "uuuu-MM-dd||uuuu-dd-MM": "2024-25-03|2024-03-25",
    "yyyyMMdd||epoch_millis": "20241340|1716398763000",
}
# Documents at these extreme times stop OpenSearch from simplifying a range query.
EXTREMES = [-(2**62), 2**62]
FIELDS_PER_INDEX = 400


def cases(server: OpenSearch, rng: Random, is_sample: bool) -> Iterator[Json]:
    formats = [
        *NAMES.split(),
        *(f"strict_{it}" for it in NAMES.split()),
        *OTHER_NAMES.split(),
    ]
    formats += [*dates.choices(dates.BAD_PATTERNS), *EQUIVALENTS, "", "yyyy|| ||MM"]
    formats += [DEFAULT] * (10 if is_sample else 60)
    formats += [custom_format(rng) for _ in range(60 if is_sample else 400)]
    times = [dates.millis(rng) for _ in range(200)] + [
        dates.distant_millis(rng, 12_000) for _ in range(20)
    ]
    server.replace_index({"properties": {"at": {"type": "date"}}})
    documents = enumerate(times + EXTREMES)
    server.bulk(
        [it for id, at in documents for it in ({"index": {"_id": id}}, {"at": at})]
    )
    values = [
        (format, it)
        for format, texts in EDGE_VALUES.items()
        for it in dates.choices(texts)
    ]
    yield from (range_case(server, rng, format, text) for format, text in values)
    for format in formats:
        is_valid = bound(server, format, "gte", "now", "Z") is not None
        if not is_valid:
            yield {"format": format, "valid": False}
            continue
        for id in rng.sample(range(len(times)), 1 if is_sample else 3):
            yield {
                "format": format,
                "print": times[id],
                "answer": printed(server, format, id),
            }
            parts = format.split("||")
            text = printed(server, rng.choice([parts[0], *parts]), id) or "1"
            values += [
                (format, it)
                for it in (text, dates.mutate(rng, text), dates.mutate(rng, text))
            ]
            if times[id] > 0 and times[id] < 2**42:
                yield range_case(server, rng, format, rng.choice([text, values[-1][1]]))
    yield from index_cases(server, values)


def custom_format(rng: Random) -> str:
    parts = [dates.pattern(rng, dates.DATES)]
    while rng.random() < 0.2:
        parts.append(
            rng.choice([dates.pattern(rng, dates.DATES), "epoch_millis", "date_time"])
        )
    # With these pattern letters, OpenSearch would parse a number by the pattern in `gte`,
    # but as an epoch timestamp in `lte`.
    if "epoch_millis" in parts:
        parts = [it for it in parts if not it.startswith(("A", "N", "g"))]
    return rng.choice(["||", " || "]).join(parts)


def printed(server: OpenSearch, format: str, id: int) -> str | None:
    fields = [{"field": "at", "format": format}]
    response = server.post(
        "_search", {"query": {"ids": {"values": [id]}}, "docvalue_fields": fields}
    )
    return (
        None
        if "error" in response
        else str(response["hits"]["hits"][0]["fields"]["at"][0])
    )


def bound(
    server: OpenSearch, format: str, operator: str, text: str, zone: str
) -> int | None:
    query = {"range": {"at": {operator: text, "format": format, "time_zone": zone}}}
    response = server.post("_validate/query?explain=true", {"query": query})
    if not response.get("valid"):
        return None
    ends = re.search(
        r"\[(-?\d+) TO (-?\d+)\]", response["explanations"][0]["explanation"]
    )
    if ends is None:
        raise RuntimeError(response)
    return int(ends[1 if operator == "gte" else 2])


def range_case(server: OpenSearch, rng: Random, format: str, text: str) -> Json:
    zone, math = dates.zone(rng), ""
    if format == DEFAULT and "T" in text and rng.random() < 0.7:
        text = text[: rng.choice([10, 13, 16, 19, 23])]
    if rng.random() < (0.7 if format == DEFAULT else 0.2):
        operators = ["+", "-", "+1", "-1", "+2", "-13", "+30", "/", "/", "/", "/", "/1"]
        steps = [
            rng.choice(operators) + rng.choice("yMMwdddhHms")
            for _ in range(rng.randrange(4))
        ]
        math = (
            "||"
            + "".join(steps)
            + rng.choice([""] * 20 + ["+", "/2d", "+1x", " ", "1d"])
        )
    # OpenSearch shifts an epoch timestamp by the zone, and ignores the zone for `basic_date`.
    if format == "basic_date" or "epoch" in format and re.fullmatch(r"-?[\d.]+", text):
        zone = "Z"
    sent_format, suffix = EQUIVALENTS.get(format, (format, ""))
    bounds = [
        bound(server, sent_format, it, text + suffix + math, zone)
        for it in ("gte", "lte")
    ]
    return {"format": format, "range": text + math, "zone": zone, "answer": bounds}


def index_cases(server: OpenSearch, values: list[tuple[str, str]]) -> Iterator[Json]:
    formats = list(dict.fromkeys(format for format, _ in values))
    for start in range(0, len(formats), FIELDS_PER_INDEX):
        fields = {
            it: f"f{n}"
            for n, it in enumerate(formats[start : start + FIELDS_PER_INDEX])
        }
        equivalents = {it: EQUIVALENTS.get(it, (it, "")) for it in fields}
        mappings = {
            name: {"type": "date", "format": equivalents[it][0]}
            for it, name in fields.items()
        }
        server.replace_index({"properties": mappings})
        batch = [
            (format, text) for format, text in dict.fromkeys(values) if format in fields
        ]
        lines: list[Json] = []
        for id, (format, text) in enumerate(batch):
            lines += [
                {"index": {"_id": id}},
                {fields[format]: text + equivalents[format][1]},
            ]
        server.bulk(lines)
        search = {
            "size": len(batch),
            "docvalue_fields": [{"field": "f*", "format": "epoch_millis"}],
        }
        hits = server.post("_search", search)["hits"]["hits"]
        stored = {
            int(hit["_id"]): int(it[0]) for hit in hits for it in hit["fields"].values()
        }
        for id, (format, text) in enumerate(batch):
            yield {"format": format, "index": text, "answer": stored.get(id)}
