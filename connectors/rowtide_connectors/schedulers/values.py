"""Counts, durations, sizes and times, as schedulers spell them. A time is in seconds since 1970."""

import re
from datetime import datetime, tzinfo
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache

LAST_TIME = 253_402_000_000
"""Late in the year 9999."""
ZONE_STEP = 900
"""Any two time zones differ by a multiple of this."""

NUMBER = r"[0-9]{1,19}(?:\.[0-9]{1,19})?"
_COUNT = re.compile(r"[0-9]{1,18}")
_SIGNED = re.compile(r"[-+]?[0-9]{1,9}")
_CLOCK = re.compile(r"(?:(?:(\d{1,9})[-+])?(\d{1,12}):)?(\d{1,12}):([0-5]?\d)(?:\.(\d)\d*)?", re.ASCII)
_ISO_DURATION = re.compile(
    rf"P(?=.*\d)(?:0+Y)?(?:0+M)?(?:({NUMBER})W)?(?:({NUMBER})D)?"
    rf"(?:T(?:({NUMBER})H)?(?:({NUMBER})M)?(?:({NUMBER})S)?)?",
    re.ASCII,
)
_ISO_SECONDS = (604_800, 86_400, 3600, 60, 1)
_SIZE = re.compile(rf"({NUMBER}) ?([kmgtpe]?)(i?b|w|bytes)?", re.ASCII | re.IGNORECASE)
_WORD_BYTES = 8
_DATED = re.compile(r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d", re.ASCII)


class Misspelt(Exception):
    """Its text is what was wanted instead."""


def count(text: str) -> int:
    if not _COUNT.fullmatch(text):
        raise Misspelt("a whole number")
    return int(text)


def signed(text: str) -> int:
    if not _SIGNED.fullmatch(text):
        raise Misspelt("a whole number")
    return int(text)


def duration(text: str) -> int:
    """To the nearest second."""
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds, tenths = map(int, clock.groups("0"))
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds + (tenths >= 5)
    if iso := _ISO_DURATION.fullmatch(text):
        exact = sum(Decimal(part) * unit for part, unit in zip(iso.groups("0"), _ISO_SECONDS, strict=True))
        return _nearest(Decimal(exact))
    if re.fullmatch(NUMBER, text):
        return _nearest(Decimal(text))
    raise Misspelt("a duration")


@lru_cache(maxsize=1024)
def size(text: str, bare_unit: int = 1) -> int:
    """In bytes. Its units are powers of 1024."""
    if not (found := _SIZE.fullmatch(text)):
        raise Misspelt("a size")
    number, prefix, unit = found.groups("")
    scale = 1024 ** ("kmgtpe".index(prefix.lower()) + 1) if prefix else 1 if unit else bare_unit
    return int(Decimal(number) * scale * (_WORD_BYTES if unit in ("w", "W") else 1))


@lru_cache(maxsize=64)
def moment(text: str, zone: tzinfo) -> int:
    """`zone` is for one that has no offset."""
    seconds = -1
    if _COUNT.fullmatch(text):
        seconds = int(text)
    elif _DATED.match(text):
        try:
            written = datetime.fromisoformat(text.replace("/", "-"))
            seconds = int((written if written.tzinfo else written.replace(tzinfo=zone)).timestamp())
        except (ValueError, OverflowError):
            pass
    if not 0 <= seconds <= LAST_TIME:
        raise Misspelt("a time such as 2030-01-31T23:59:59, or seconds since 1970")
    return seconds


def _nearest(number: Decimal) -> int:
    return int(number.to_integral_value(ROUND_HALF_UP))
