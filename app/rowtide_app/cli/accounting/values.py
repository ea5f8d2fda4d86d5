"""Reads the values of arguments. Each raises ValueError or InputError with what to write instead."""

import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import TypeVar

from rowtide.errors import InputError
from rowtide_agents.accounting import plugins
from rowtide_agents.accounting.periods import period
from rowtide_connectors.schedulers.jobs import MOST_NAME_LENGTH

T = TypeVar("T")

_CREDITS = re.compile(r"\d{1,12}(\.\d{0,6})?|\.\d{1,6}", re.ASCII)


def read(label: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except (ValueError, InputError) as error:
        raise InputError(f"{label}: {error}") from None


def name(text: str) -> str:
    if not 0 < len(text := text.strip()) <= MOST_NAME_LENGTH or not text.isprintable():
        raise ValueError(f"a name has 1 to {MOST_NAME_LENGTH} printable characters.")
    return text


def credits(text: str) -> Decimal:
    if not _CREDITS.fullmatch(digits := text.strip().replace("_", "")):
        raise ValueError(
            f"{text[:40]!r} is not a number of credits. "
            "Write up to 12 digits and 6 decimals, with no sign or comma, as in 25000 or 0.75."
        )
    return Decimal(digits)


def some_credits(text: str) -> Decimal:
    if not (amount := credits(text)):
        raise ValueError("it must be more than 0.")
    return amount


def first_day(text: str) -> date:
    return period(text).first


def last_day(text: str) -> date:
    return period(text).last


def one_of(*choices: str) -> Callable[[str], str]:
    def choose(text: str) -> str:
        if (choice := text.strip().lower()) not in choices:
            raise ValueError(f"{text[:40]!r} is not one of {', '.join(choices)}.")
        return choice

    return choose


def assignment(text: str) -> tuple[str, str]:
    left, equals, right = text.partition("=")
    if not (equals and left.strip()):
        raise ValueError(f"{text[:40]!r} needs a name, then =, then a value.")
    return left.strip().lower(), right


def plugin(text: str) -> str:
    if not plugins.NAME.fullmatch(text):
        raise ValueError("write module:function, for the file module.py in the folder ROWTIDE_PLUGINS.")
    return text
