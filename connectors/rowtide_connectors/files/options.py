"""What a user can say about a file that the file does not say itself."""

import codecs
import io
from dataclasses import dataclass

from rowtide.errors import InputError

_CHOICES = {
    "format": ("csv", "tsv", "json", "jsonl", "xml", "parquet", "avro"),
    "date_order": ("dmy", "mdy"),
    "decimal": ("point", "comma"),
}


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. Whatever is None is worked out from the file."""

    format: str | None = None
    """One of csv, tsv, json, jsonl, xml, parquet and avro."""
    delimiter: str | None = None
    """The character between the cells of a CSV file, or `tab`."""
    encoding: str | None = None
    """The text encoding, if it is not UTF-8."""
    date_order: str | None = None
    """`dmy` or `mdy`, for dates such as 01/02/2026."""
    decimal: str | None = None
    """`point` or `comma`, for numbers such as 1.234."""
    element: str | None = None
    """The XML element that is a row, after any of its parents, as in `patients/patient`."""

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            value = getattr(self, option)
            if value is not None and value not in choices:
                flag = option.replace("_", "-")
                raise InputError(f"--{flag} cannot be {value!r}. Use one of: {', '.join(choices)}.")
        if self.separator is not None and not can_separate(self.separator):
            raise InputError(
                f"--delimiter cannot be {self.delimiter!r}. Use one ASCII character such as ';', or 'tab'."
            )
        if self.encoding and not is_character_set(self.encoding):
            raise InputError(
                f"--encoding cannot be {self.encoding!r}. Use a name such as utf-8, cp1252 or utf-16."
            )

    @property
    def separator(self) -> str | None:
        """The character between cells, where the options fix it."""
        if self.delimiter in ("tab", r"\t") or (self.delimiter is None and self.format == "tsv"):
            return "\t"
        return self.delimiter


def can_separate(character: str) -> bool:
    return (
        len(character) == 1 and character.isascii() and not character.isalnum() and character not in '"\r\n\0'
    )


def is_character_set(encoding: str) -> bool:
    """Python also has codecs for escapes, which can give text that is not Unicode or take quadratic time."""
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError):
        return False
    escapes = ("utf-7", "unicode-escape", "raw-unicode-escape", "idna", "punycode")
    return codecs.lookup(encoding).name not in escapes
