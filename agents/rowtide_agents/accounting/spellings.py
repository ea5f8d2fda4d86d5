"""Walltimes and amounts of memory, as they are given to sbatch and qsub."""

import re
from contextlib import suppress
from math import ceil

from rowtide.errors import InputError
from rowtide_connectors.schedulers.values import NUMBER, Misspelt, duration, size
from rowtide_schemas.durations import parse_duration

_IN_FULL = {r"(\d+-\d+)": r"\1:00:00", r"(\d+-\d+:\d+)": r"\1:00", r"(\d+):(\d+:\d+:\d+)": r"\1-\2"}
"""What a user may type, and a log never has."""


def wall_seconds(text: str) -> int:
    if re.fullmatch(NUMBER, text := text.strip()):
        raise InputError(
            f"A walltime of {text} is minutes to Slurm and seconds to PBS. Write {text}m or {text}s."
        )
    spelt = (found.expand(full) for short, full in _IN_FULL.items() if (found := re.fullmatch(short, text)))
    try:
        seconds = duration(next(spelt, text))
    except Misspelt:
        seconds = 0
        with suppress(ValueError):
            seconds = ceil(parse_duration(text).total_seconds())
    # To Slurm, zero is no limit, and no amount covers that.
    if not seconds:
        raise InputError(f"The walltime must be a limit such as 02:30:00, 1-12 or 90m, not {text[:40]!r}.")
    return seconds


def memory_bytes(text: str) -> int:
    """Schedulers count in powers of 1024, however the unit is spelt."""
    if re.fullmatch(NUMBER, text := text.strip()):
        raise InputError(
            f"A memory of {text} is megabytes to Slurm and bytes to PBS. Write {text}M or {text}b."
        )
    try:
        return size(text)
    except Misspelt:
        raise InputError(
            f"The memory must be the whole job's, such as 4000M or 16gb, not {text[:40]!r}."
        ) from None
