"""One pass over a whole file, to see what each column holds."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from rowtide.errors import InputError
from rowtide.publishing.inputs import InputBatch
from rowtide_connectors.files.arrays import holds_only_text, is_text, values_by_key
from rowtide_connectors.files.numbers import Clue
from rowtide_connectors.files.profile import MOMENTS, NUMBERS, Profile
from rowtide_schemas.names import MOST_COLUMNS


@dataclass
class Survey:
    names: dict[str, str] = field(default_factory=dict)
    """Each column's name as first written, by its name in lower case."""
    profiles: dict[str, Profile] = field(default_factory=dict)
    first_unreadable: str | None = None

    def profile(self, name: str) -> Profile:
        self.names.setdefault(name.lower(), name)
        return self.profiles.setdefault(name.lower(), Profile())

    def number_clues(self, name: str) -> set[Clue]:
        """How this column writes numbers or, if it does not show that, how the others do."""
        return self.profile(name).clues or self.all_number_clues()

    def all_number_clues(self) -> set[Clue]:
        return {clue for each in self.profiles.values() if each.seen <= NUMBERS for clue in each.clues}

    def date_orders(self, name: str) -> set[str]:
        """How this column orders day and month or, if it does not show that, how the others do."""
        others = (each for each in self.profiles.values() if each.seen <= MOMENTS)
        return self.profile(name).date_orders or {order for each in others for order in each.date_orders}


def take_survey(file_name: str, batches: Iterable[InputBatch]) -> Survey:
    survey = Survey()
    for batch in batches:
        if isinstance(batch.rows, pa.RecordBatch):
            for name, cells in zip(batch.rows.schema.names, batch.rows.columns, strict=True):
                if is_text(cells):
                    survey.profile(name).add_cells(cells)
                elif holds_only_text(cells.type):
                    survey.profile(name).add_values(cells.to_pylist())
        else:
            for name, values in values_by_key(batch.rows).items():
                survey.profile(name).add_values(values)
        if batch.unreadable and not survey.first_unreadable:
            first = batch.unreadable[0]
            survey.first_unreadable = f"{batch.place} {first.number}: {first.reason}"
        if len(survey.profiles) > MOST_COLUMNS:
            raise InputError(
                f"{file_name} has more than {MOST_COLUMNS:,} columns. Nest the keys that vary in one object."
            )
    return survey
