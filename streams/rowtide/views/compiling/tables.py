"""A view's tables, and the windows that are laid over them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rowtide.access.access import Access
from rowtide.access.sight import Sight
from rowtide.catalog import Table
from rowtide.clock import micros
from rowtide.errors import Forbidden
from rowtide.sql.dialect import table_name
from rowtide.sql.plan import Kind, bare_reading
from rowtide.views import plan
from rowtide.views.compiling.relations import Columns, Relation, Stream
from rowtide.views.compiling.scope import Scope
from rowtide.views.compiling.syntax import Tree, columns_of, refusal
from rowtide.views.plan import OFFSET, PARTITION, Names
from rowtide.views.types import canonical
from rowtide_schemas.table import HIDDEN_KEY

_PSEUDO_TYPES = {"_ts": "TIMESTAMP WITH TIME ZONE", "_origin": "VARCHAR"}
_PLACE_TYPES = {PARTITION: "INTEGER", OFFSET: "BIGINT"}
_INSTANT = 1, 1
"""As a window, it makes a tuple late when it is more than the grace period behind."""


@dataclass
class SourceDraft:
    """One way of reading one table, which all its mentions share."""

    number: int
    table: Table
    reading: Kind
    sight: Sight | None
    timed: bool
    used: dict[str, str] = field(default_factory=dict)
    windows: set[tuple[int, int]] = field(default_factory=set)

    def mention(self, columns: Columns) -> tuple["Scanned", Scope]:
        definition, keyed = (self.sight or self.table).definition, self.reading == "latest"
        offered = self.sight.columns if self.sight else _PSEUDO_TYPES
        types = {column.name: canonical(column.sql_type) for column in definition.schema.columns}
        types |= {name: sql for name, sql in _PSEUDO_TYPES.items() if name in offered}
        made = {name: columns.new(name, sql) for name, sql in (types | _PLACE_TYPES).items()}
        if keyed and self.sight and not all(map(self.sight.always_shows, self.table.definition.key)):
            raise Forbidden(f"Keeping a query of {self.table.name} up to date needs SELECT on its key.")
        key = tuple(made[name] for name in (definition.key if keyed else _PLACE_TYPES))
        time = made[self._time(types)] if self.timed else None
        hidden = {name: made[name] for name in (*_PSEUDO_TYPES, HIDDEN_KEY) if name in made}
        shown = [name for name in types if name not in hidden]
        scanned = Scanned(self, {each: name for name, each in made.items()}, key, time)
        return scanned, Scope.of(self.table.name.table, shown, [made[name] for name in shown], hidden)

    def finished(self) -> plan.Source:
        options = self.table.definition.options
        retention = options.latest_retention if self.reading == "latest" else None
        return plan.Source(
            table_id=self.table.id,
            table=str(self.table.name),
            reading=self.reading,
            partitions=self.table.tuples.partition_count,
            columns=dict(sorted(self.used.items())),
            retention=micros(retention) if retention else None,
            time=(options.event_time or "_ts") if self.timed else None,
            windows=tuple(sorted(self.windows)),
            created=self.table.versions[0].since * 1000 if self.timed else 0,
        )

    def _time(self, types: Mapping[str, str]) -> str:
        name, time = self.table.name, self.table.definition.options.event_time or "_ts"
        if self.reading == "latest":
            raise refusal(
                f"a grace period over the latest rows of {name}, which can change at any time,",
                f"Read history({name.table}), or use it in another view that is built on this one.",
            )
        if not types.get(time, "").startswith("TIMESTAMP"):
            raise refusal(
                f"a grace period over {name}, whose event time is not a timestamp that it may read,"
            )
        return time


class Sources:
    def __init__(self, access: Access, database: str, kind: Kind, *, timed: bool) -> None:
        self.session_gaps: list[int] = []
        self._access = access
        self._database = database
        self._kind = kind
        self._timed = timed
        self._drafts: dict[tuple[str, Kind], SourceDraft] = {}

    def draft(self, name: str, reading: Kind | None) -> SourceDraft:
        table = self._access.table(table_name(name, self._database))
        table.require_log()
        reading = reading or bare_reading(table, self._kind)
        if reading == "latest" and not table.definition.key:
            if table.definition.options.latest_retention:
                raise refusal(
                    f"{table.name}, which has a latest_retention and no key,",
                    f"Read history({table.name.table}).",
                )
            reading = "history"
        draft = SourceDraft(len(self._drafts), table, reading, self._access.sight(table), self._timed)
        return self._drafts.setdefault((table.id, reading), draft)

    def finished(self) -> tuple[plan.Source, ...]:
        return tuple(draft.finished() for draft in self._drafts.values())


@dataclass(frozen=True)
class Scanned(Relation):
    source: SourceDraft
    names: Mapping[str, str]
    key: Names
    time: str | None
    window: tuple[int, int] = _INSTANT

    @property
    def offers(self) -> frozenset[str]:
        return frozenset(self.names)

    def judged_by(self, time: str, slide: int, size: int) -> Relation | None:
        return replace(self, window=(slide, size)) if (time, _INSTANT) == (self.time, self.window) else None

    def lower(self, columns: Columns, wanted: frozenset[str], keyed: bool) -> Stream:
        retracts = self.source.reading == "latest"
        key = self.key if keyed or retracts else ()
        kept = tuple(sorted({*wanted, *key}))
        self.source.used |= {self.names[n]: columns.types[n] for n in (*kept, self.time) if n}
        lags = {}
        if self.time:
            self.source.windows.add(self.window)
            lags = {self.time: self.window[0]} if self.time in wanted else {}
        node = plan.Scan(columns=kept, source=self.source.number, names=tuple(self.names[n] for n in kept))
        return Stream(node, key, retracts, lags)


@dataclass(frozen=True)
class Windowed(Relation):
    input: Relation
    time: str
    slide: int
    size: int
    start: str
    end: str

    @property
    def offers(self) -> frozenset[str]:
        return self.input.offers | {self.start, self.end}

    def where(self, condition: Tree) -> Relation:
        if columns_of(condition) <= self.input.offers:
            return replace(self, input=self.input.where(condition))
        return super().where(condition)

    def lower(self, columns: Columns, wanted: frozenset[str], keyed: bool) -> Stream:
        judged = self.input.judged_by(self.time, self.slide, self.size)
        stream = (judged or self.input).lower(columns, wanted - {self.start, self.end} | {self.time}, keyed)
        if self.time in stream.lags:
            lag = 0 if judged else stream.lags[self.time] - 1
            stream = stream._replace(lags={**stream.lags, self.end: lag, self.start: lag + self.size})
        if self.slide != self.size and (keyed or stream.retracts):
            stream = stream._replace(key=(*stream.key, self.start))
        shape = {name: getattr(self, name) for name in ("time", "slide", "size", "start", "end")}
        return stream.through(plan.Windows(input=stream.node, columns=stream.needs(wanted, keyed), **shape))
