"""What a report can be broken down by."""

from enum import StrEnum


class By(StrEnum):
    project = "project"
    user = "user"
    machine = "machine"
    site = "site"
    queue = "queue"
    day = "day"
    month = "month"
    quarter = "quarter"
    year = "year"

    @property
    def column(self) -> str:
        return "user_name" if self is By.user else self.value
