"""The foreign tables that could be made of whatever is at a URL or a path."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rowtide.connectors import ConnectorError, Found, Options, Shape, Url
from rowtide.connectors.finding import find
from rowtide.connectors.naming import own_table_name
from rowtide.errors import Error, NotFound, QueryError, SchemaError, SettingsError
from rowtide.references import REFERENCE
from rowtide.sql.dialect import literal, quote
from rowtide_connectors.foreign.site import is_site
from rowtide_schemas.errors import suggestion
from rowtide_schemas.table import check_name

_CONNECTORS = {
    **dict.fromkeys(("postgresql", "postgres"), "postgres"),
    **dict.fromkeys(("mysql", "mariadb"), "mysql"),
    **dict.fromkeys(("http", "https", "kafka"), "rowtide"),
    "sqlite": "sqlite",
}
_SQLITE_SIGNATURE = b"SQLite format 3\0"


class Discovered(NamedTuple):
    name: str
    """The foreign table's. The shape has its source's."""
    shape: Shape
    options: Mapping[str, Any]
    problem: str | None

    @property
    def statement(self) -> str:
        options = (
            f"{name} = {value if isinstance(value, int) else literal(str(value))}"
            for name, value in self.options.items()
        )
        return f"CREATE FOREIGN TABLE {quote(self.name)} WITH ({', '.join(options)})"


class _Location(Options, frozen=True):
    url: Url


def discovered(given: str, token: str | None = None, ca_file: str | None = None) -> list[Discovered]:
    """A secret is given by reference, and stays one. The credentials are for another Rowtide's server."""
    try:
        location = _Location.of({"url": given}, "The URL")
    except QueryError:
        raise SettingsError(
            "The catalog keeps no secret, so a URL with a password cannot be given as it is. "
            "Put it in an environment variable or a file, and give env:NAME or file:/PATH."
        ) from None
    connector, url = _reaching(location.url.get_secret_value())
    url = given if re.fullmatch(REFERENCE, given) and "://" in location.url.get_secret_value() else url
    credentials = {"token": token, "ca_file": ca_file and str(Path(ca_file).absolute())}
    credentials = {name: value for name, value in credentials.items() if value}
    if credentials and connector != "rowtide":
        raise SettingsError("Only another Rowtide's server takes a token or an authority's certificate.")
    try:
        found: list[Found] = list(find(connector, "foreign").discover(url, **credentials))
    except Exception as error:
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise ConnectorError(location.scrubbed(" ".join(cause.split()))) from None
    return _named(found, {"connector": connector, "path" if connector == "file" else "url": url})


def chosen(tables: Sequence[Discovered], names: Iterable[str]) -> Sequence[Discovered]:
    """Those that have these names, here or at their source. No names choose them all."""
    picked: dict[int, Discovered] = {}
    for name in names:
        exact = [at for at, table in enumerate(tables) if name == table.shape.name]
        alike = [at for at, table in enumerate(tables) if own_table_name(name).lower() == table.name.lower()]
        if not (exact or alike):
            raise NotFound(
                f"There is no table {name} there.{suggestion(name, (each.name for each in tables))}"
            )
        picked |= {at: tables[at] for at in exact or alike}
    return list(picked.values()) or tables


def _reaching(location: str) -> tuple[str, str]:
    """The connector, and the location as it takes it."""
    if scheme := re.match(r"([A-Za-z]+)(\+\w+)?://", location):
        if scheme[1].lower() not in _CONNECTORS:
            raise SettingsError(
                f"{scheme[1]}:// cannot be listed. Give a path, or a URL that starts with "
                "postgresql://, mysql://, sqlite:///, kafka:// or a Rowtide server's https://."
            )
        return _CONNECTORS[scheme[1].lower()], location
    path = Path(location).expanduser().absolute()
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_SQLITE_SIGNATURE)) == _SQLITE_SIGNATURE:
                return "sqlite", f"sqlite:///{path}"
    return "rowtide" if is_site(path) else "file", str(path)


def _named(found: Iterable[Found], shared: Mapping[str, str]) -> list[Discovered]:
    tables: list[Discovered] = []
    sources: dict[str, str] = {}
    for shape, options, problem in found:
        name = own_table_name(_unicode(shape.name))
        try:
            check_name("table", name)
        except SchemaError as error:
            problem = problem or str(error)
        if any(_unicode(str(value)) != str(value) for value in options.values()):
            problem = "Its name is not UTF-8. Rename it."
        if not problem and (first := sources.setdefault(name.lower(), shape.name)) != shape.name:
            problem = f"{shape.name} would have the same name here as {first}. Create it under another."
        tables.append(Discovered(name, shape, {**shared, **options}, problem and _unicode(problem)))
    return tables


def _unicode(text: str) -> str:
    return text.encode(errors="replace").decode()
