"""The file source's options."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import Field

from rowtide.connectors import ConnectorError, Options
from rowtide.errors import InputError
from rowtide.settings import Seconds
from rowtide_connectors.files import FileOptions


class FollowingOptions(Options, frozen=True):
    path: Path = Field(
        description="The whole path of a file or a folder, or a pattern with `*`, `?` or `**`."
    )
    table: str = Field("", description="It is made if it is missing. The default is the source's name.")
    key: str = Field("", description="A new table's key columns, with commas between them.")
    time: str = Field("", description="A new table's event time column.")
    format: Literal["lines", "csv", "tsv", "json", "jsonl", "xml", "parquet", "avro"] | None = Field(
        None, description="The default comes from each file's extension, or else its content."
    )
    delimiter: str | None = Field(
        None, description="The character between the cells of a CSV file, or `tab`."
    )
    encoding: str | None = Field(None, description="The text encoding, if it is not UTF-8.")
    date_order: str | None = Field(None, description="`dmy` or `mdy`, for dates such as 01/02/2026.")
    decimal: str | None = Field(None, description="`point` or `comma`, for numbers such as 1.234.")
    element: str | None = Field(None, description="The XML element that is a row.")
    finished_after: Seconds = Field(
        60,
        ge=0,
        description="How long a file must be unchanged to count as finished. "
        "Only if this is given does a last row need no line end.",
    )

    @property
    def trusts_quiet(self) -> bool:
        """Whether the user has said how long a writer may pause."""
        return "finished_after" in self.model_fields_set

    def of_files(self) -> FileOptions:
        format_ = None if self.format == "lines" else self.format
        with stopping_the_source():
            return FileOptions(
                format_, self.delimiter, self.encoding, self.date_order, self.decimal, self.element
            )


@contextmanager
def stopping_the_source() -> Iterator[None]:
    """What only an option can settle stops the source, which then loses nothing."""
    try:
        yield
    except InputError as error:
        raise ConnectorError(worded(error)) from None


def worded(error: InputError) -> str:
    """The readers speak of the command line's flags."""
    text = re.sub(r"(?<!\S)--([a-z-]+)", lambda flag: flag[1].replace("-", "_"), str(error))
    return re.sub(
        r"\b(date_order|decimal|encoding) (dmy|mdy|point|comma|cp1252|utf-16)\b", r"\1 = '\2'", text
    )
