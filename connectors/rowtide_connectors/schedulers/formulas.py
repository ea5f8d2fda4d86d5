"""A machine's own way to a column, such as `Resource_List.mppssp + 4 * Resource_List.mppe`."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from math import ceil

from rowtide.errors import InputError
from rowtide_connectors.schedulers.values import NUMBER, Misspelt, duration, size
from rowtide_schemas.errors import suggestion

TEXTS = ("user_name", "project", "group_name", "queue", "qos", "job_name", "hold_id")
AMOUNTS = ("processors", "wall_seconds", "cpu_seconds", "nodes", "gpus", "memory_bytes", "disk_bytes")

_LONGEST = 1000
_NAME = r"[A-Za-z_][\w.-]*(?: [A-Za-z][\w.]*)*"
_OPERAND = rf"(?:{_NAME}|{NUMBER})"
_SUM = rf"{_OPERAND}(?:\s*[+*/]\s*{_OPERAND})*"
_TEXT = rf"{_NAME}|'[^']*'"


class Formula:
    """Alternatives with commas between them. The first that has an attribute in the record counts."""

    def __init__(self, column: str, text: str) -> None:
        if column not in (known := (*TEXTS, *AMOUNTS)):
            advice = suggestion(column, known) or f" It can give: {', '.join(known)}."
            raise InputError(f"A mapping cannot give {column[:60]}.{advice}")
        self.column, self._is_text = column, column in TEXTS
        one = _TEXT if self._is_text else _SUM
        if len(text) > _LONGEST or not re.fullmatch(rf"\s*(?:{one})(?:\s*,\s*(?:{one}))*\s*", text):
            example = "account, group, 'other'" if self._is_text else "nodes * 4 + extra, ncpus, 1"
            raise InputError(f"The mapping of {column} cannot be read: {text[:60]}. Write it like: {example}")
        self._choices: list[str] = [
            each if each[0] == "'" else each.lower() for each in re.findall(one, text)
        ]
        self.names = {name for each in self._choices if each[0] != "'" for name in re.findall(_NAME, each)}
        self._sums = [
            [re.findall(rf"([*/]?)\s*({_OPERAND})", term) for term in each.split("+")]
            for each in self._choices
        ]

    def require_among(self, names: Collection[str], file: str) -> None:
        """For a format whose records all have the same attributes."""
        if self.names and self.names.isdisjoint(names):
            name = min(self.names)
            raise InputError(
                f"The mapping of {self.column} needs {name}, which {file} lacks.{suggestion(name, names)}"
            )

    def value(self, fields: Mapping[str, str]) -> str | int | None:
        """None if the record has none of its attributes."""
        return next(self._texts(fields), None) if self._is_text else next(self._amounts(fields), None)

    def _texts(self, fields: Mapping[str, str]) -> Iterator[str]:
        return filter(None, (each[1:-1] if each[0] == "'" else fields.get(each) for each in self._choices))

    def _amounts(self, fields: Mapping[str, str]) -> Iterator[int]:
        for terms in self._sums:
            named = [term for term in terms if any(operand in self.names for _, operand in term)]
            whole = [
                term for term in terms if all(fields.get(each) for _, each in term if each in self.names)
            ]
            if not named or any(term in whole for term in named):
                yield ceil(sum(self._product(term, fields) for term in whole))

    def _product(self, term: list[tuple[str, str]], fields: Mapping[str, str]) -> Fraction:
        product = Fraction(1)
        for operator, operand in term:
            factor = _quantity(operand, fields[operand]) if operand in self.names else Fraction(operand)
            if operator == "/" and not factor:
                raise Misspelt(f"the mapping of {self.column} divides by {operand}, which is 0")
            product = product / factor if operator == "/" else product * factor
        return product


def _quantity(name: str, text: str) -> Fraction:
    if re.fullmatch(NUMBER, text):
        return Fraction(text)
    for parse in (duration, size):
        with suppress(Misspelt):
            return Fraction(parse(text))
    raise Misspelt(f"its {name} is {text[:60]!r}, which is not a number, a duration or a size")
