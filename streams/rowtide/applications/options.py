"""What CREATE APPLICATION may be told."""

from collections.abc import Mapping
from typing import Any

from rowtide.applications.finding import find
from rowtide.connectors.options import Options, Url


class _OfDatabase(Options, frozen=True):
    url: Url | None = None


def check_options(name: str, given: Mapping[str, Any]) -> None:
    (_OfDatabase if find(name).database else Options).of(given, f"The application {name}")
