"""Walltimes and amounts of memory, as they are given to sbatch and qsub."""

import re
from contextlib import suppress
from decimal import Decimal
from math import ceil

from rowtide.errors import InputError
from rowtide_schemas.durations import parse_duration

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_CLOCKS = {
    "N:N": (_MINUTE, 1),
    "N:N:N": (_HOUR, _MINUTE, 1),
    "N:N:N:N": (_DAY, _HOUR, _MINUTE, 1),
    "N-N": (_DAY, _HOUR),
    "N-N:N": (_DAY, _HOUR, _MINUTE),
    "N-N:N:N": (_DAY, _HOUR, _MINUTE, 1),
}
_NUMBER = re.compile(r"[0-9]{1,12}")
_MEMORY = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) ?(?:([kmgtp])(?:i?b)?|b)", re.IGNORECASE)


def wall_seconds(text: str) -> int:
    shape = _NUMBER.sub("N", text := text.strip())
    numbers = [int(each) for each in _NUMBER.findall(text)]
    if shape == "N" and numbers:
        raise InputError(
            f"A walltime of {text} is minutes to Slurm and seconds to PBS. Write {text}m or {text}s."
        )
    if len(units := _CLOCKS.get(shape, ())) == len(numbers) > 0:
        seconds = sum(number * unit for number, unit in zip(numbers, units, strict=True))
    else:
        seconds = 0
        with suppress(ValueError):
            seconds = ceil(parse_duration(text).total_seconds())
    # To Slurm, zero is no limit, and no amount covers that.
    if not seconds:
        raise InputError(f"The walltime must be a limit such as 02:30:00, 1-12 or 90m, not {text[:40]!r}.")
    return seconds


def memory_bytes(text: str) -> int:
    """Schedulers count in powers of 1024, however the unit is spelt."""
    if _NUMBER.fullmatch(text := text.strip()):
        raise InputError(
            f"A memory of {text} is megabytes to Slurm and bytes to PBS. Write {text}M or {text}b."
        )
    if not (found := _MEMORY.fullmatch(text)):
        raise InputError(f"The memory must be the whole job's, such as 4000M or 16gb, not {text[:40]!r}.")
    return ceil(Decimal(found[1]) * (1 << 10 * "bkmgtp".index((found[2] or "b").lower())))
