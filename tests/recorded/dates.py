"""Generates random date patterns, time zones and times, and small mutations of them."""

from datetime import datetime, timezone
from random import Random

DATES = """yyyy-MM-dd|yyyy-MM-dd|uuuu-MM-dd|yyyy/MM/dd|dd.MM.yyyy|d/M/yyyy|M/d/yy|dd-MM-uu|yyyyMMdd
uuuuMMdd|yyMMdd|ddMMyyyy|y-M-d|u-M-d|yyy-LL-dd|yyyyy-MM-dd|yyyy-DDD|uuuuDDD|yyyy.D|uuuu DD
dd MMM yyyy|MMM d, uuuu|dd/LLL/yy|EEE, dd MMM yyyy|E d MMM uuuu|uuuu-MM-dd eee|uuuu-MM-dd c
YYYY-'W'ww-e|YYYYwwe|YY-w-EEE|Y w ee|uuuu-MM-dd QQQ|yyyy-MM-dd Q|uuuu-MM-dd qq|uuuu-MM-dd ww
uuuu-MM W e|uuuu-MM F EEE|yyyy-MM-dd G|g|yyyy年M月d日|MMM ppd yyyy|yyyy-MM[-dd]|uuuu[-MM[-dd]]
'day' d 'of' MM, ''yy|yyyy-MM|uuuuMM|MMM yyyy|MM-dd|YYYY-ww"""
# These are used only alone, because OpenSearch drops the year if a time of day follows.
YEARS = "yyyy|uuuu|yy|yyyy-QQ|yyyy-ww"
NAMED_DATES = """MMMM d, yyyy|EEEE d MMMM uuuu|d LLLL yy|yyyy-MM-dd GGGG|uuuu-MM-dd QQQQ
uuuu-MM-dd cccc|uuuu-MM-dd qqq|uuuu-MM-dd EEEEE|uuuu-MM-dd MMMMM|YYYY-MM-dd"""
TIMES = """HH:mm:ss|HH:mm:ss|HH:mm|HH|H:m:s|HHmmss|HHmmssSSS|Hmm|HH:mm:ss.SSS|HH:mm:ss,SSSSSS
HH:mm:ss.S|HH:mm:ss.SSSSSSSSS|HH:mm:ss.n|HH:mm[:ss[.SSS]]|HH:mm:ss[.SSSSSS][.SSS]|hh:mm a|h:mm:ss a
K:mm a|a hh:mm:ss|kk:mm|k:mm:ss|HH:mm a|ha|A|N|HH'h'mm|ppH:mm"""
OFFSETS = "X|XX|XXX|XXX|XXXX|XXXXX|x|xx|xxx|xxxx|xxxxx|Z|Z|ZZ|ZZZZ|ZZZZZ|O|OOOO|VV|z|[XXX]|[X]"
BAD_PATTERNS = """yyyy-MM-ddTHH|yyyy-MM-dd'T|yyyy]|yyyy#MM|ddd|HHH|aa|V|OO|XXXXXX|cc|MMMMMM|yyyy-mm-ii
SSSSSSSSSS|WW|www|DDDD|p|{yyyy}|yyyy[-MM|yyyy-MM-dd h B|yyyy-MM-dd v"""
REGIONS = """Europe/Paris|Europe/London|America/New_York|America/Los_Angeles|America/Sao_Paulo
Asia/Kolkata|Asia/Tokyo|Australia/Sydney|Australia/Lord_Howe|Pacific/Apia|Etc/GMT+5|US/Central|UTC"""
OFFSET_IDS = """Z|GMT|UT|+8|-03|+0800|+05:30|-09:30|+01:02:03|+010203|GMT+8|GMT-3|UTC+08:00|UT+2
GMT+0530|UTC-00:00|+18:00|-00:30|GMT0"""
BAD_ZONES = "+19:00|+8:00|GMT+|8|Mars/Olympus|+08:60|UTC 8|PST"
# Zone suffixes that `mutate` appends to a text.
SUFFIXES = """Z|z|+01|+0130|+01:30|-08:00|-0800|+00:00|-00:00|+0000|+00|+01:30:15|+013015|+1|+18:01|UTC
GMT|GMT+2|GMT+02:00|UTC-05:00|Europe/Paris|America/New_York|EST|EDT|CET"""
# Days on which one of REGIONS changes its offset, and boundaries of months and years.
EDGES = """2024-03-31|2024-10-27|2024-03-10|2024-11-03|2024-04-06|2024-10-05|2017-10-15|2018-02-18
2011-12-30|2024-02-29|2023-02-28|2024-01-31|2020-12-31|2021-01-03|2024-12-30|2027-01-01|1999-12-31"""


def choices(table: str) -> list[str]:
    return table.replace("\n", "|").split("|")


def pick(rng: Random, table: str) -> str:
    return rng.choice(choices(table))


def pattern(rng: Random, dates: str) -> str:
    """Returns a random `DateTimeFormatter` pattern."""
    date, time = pick(rng, dates), pick(rng, TIMES)
    if rng.random() < 0.5:
        time += rng.choice(["", " "]) + pick(rng, OFFSETS)
    separator = rng.choice([" ", " ", "'T'", " 'at' "])
    shapes = [date, date + separator + time, f"{date}[{separator}{time}]", time]
    return rng.choices([*shapes, pick(rng, YEARS)], [8, 20, 4, 2, 1])[0]


def zone(rng: Random) -> str:
    return pick(rng, rng.choices([REGIONS, OFFSET_IDS, BAD_ZONES], [12, 7, 1])[0])


def millis(rng: Random) -> int:
    """Returns a time from 1971 to 2100, often on one of the days in EDGES.

    Earlier times are avoided because time zone databases disagree before 1970.
    """
    if rng.random() < 0.4:
        return rng.randrange(365 * 86_400_000, 4_102_444_800_000)
    day = datetime.fromisoformat(pick(rng, EDGES)).replace(tzinfo=timezone.utc)
    half_hours = rng.randrange(rng.choice([8, 20, 48]))
    extra = rng.choice([0, 0, 7000, 120, rng.randrange(1_800_000)])
    return int(day.timestamp()) * 1000 + half_hours * 1_800_000 + extra


def distant_millis(rng: Random, last_year: int) -> int:
    """Returns a time from before the year 1 to about `last_year`."""
    return rng.randrange(
        -70_000_000_000_000, rng.choice([0, (last_year - 1970) * 31_556_952_000])
    )


def mutate(rng: Random, text: str) -> str:
    """Returns the text with one small change, which may or may not leave it valid."""
    at = rng.randrange(len(text) + 1)
    head, tail = text[:at], text[at:]
    without_zone = text.removesuffix("Z").removesuffix("+0000").removesuffix("+00:00")
    return rng.choice(
        [
            head + str(rng.randrange(10)) + tail[1:],
            head + str(rng.randrange(10)) + tail[1:],
            head
            + rng.choice(["00", "12", "13", "24", "29", "30", "31", "53", "60"])
            + tail[2:],
            head + tail[1:],
            head + rng.choice("0 -+.:,") + tail,
            head + tail.replace("0", "", 1),
            head,
            text.lower(),
            text.replace(".", ","),
            text + rng.choice([" ", "0", "123456", ".5", " 10:00:00"]),
            without_zone,
            without_zone + pick(rng, SUFFIXES),
            without_zone + pick(rng, SUFFIXES),
        ]
    )
