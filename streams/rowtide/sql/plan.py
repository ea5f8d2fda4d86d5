"""Plans a SELECT: which tables it reads and how, and the SQL that DuckDB runs over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, cast

from sqlglot import exp

from rowtide.access.access import Access
from rowtide.access.sight import Sight
from rowtide.catalog import Table
from rowtide.errors import Forbidden, NotFound, QueryError
from rowtide.sql.dialect import table_name
from rowtide.sql.functions import ROW_FUNCTIONS
from rowtide.sql.lookups import KeyFilter, Picks, key_filter, picked_columns
from rowtide.sql.rewriting import SCAN_PREFIX, Rewrite, known_as, scope
from rowtide.sql.time_windows import FORMS, without_windows
from rowtide_schemas.schema import RecordSchema
from rowtide_schemas.table import HIDDEN_KEY, TableDefinition

Kind = Literal["latest", "history", "continuous"]
Reading = Literal["latest", "history", "continuous", "suspense", "static"]

PSEUDO_COLUMNS = ("_ts", "_origin")

_READINGS = ("latest", "history", "suspense")


class Scan(NamedTuple):
    """One mention of a table."""

    view: str
    """What the rewritten SQL calls it."""
    table: Table
    reading: Reading
    pseudo_columns: tuple[str, ...]
    keys: KeyFilter | None
    """The only keys that the query can use, where it says so."""
    sight: Sight | None
    """What the account's grants let the query see, unless that is everything."""
    deleting: bool = False
    """Whether these are the rows that a DELETE chooses from."""
    hides_key: bool = False
    """Whether its rows lack a view's hidden key. If they have it, `*` still leaves it out."""

    @property
    def definition(self) -> TableDefinition:
        """The table as the query knows it."""
        definition = (self.sight or self.table).definition
        return definition.shown if self.hides_key else definition

    @property
    def reads_store(self) -> bool:
        """Whether its rows come from the local store of winners, rather than from the log."""
        return self.reading == "latest" and bool(self.table.definition.key)


class Mention(NamedTuple):
    """Where a scan stands in its query, and the name by which the query knows it."""

    node: exp.Table
    alias: str


@dataclass(frozen=True)
class Plan:
    sql: str
    scans: Sequence[Scan]
    picks: Picks | None
    """Set if the query only picks columns of rows by their keys, and so needs no DuckDB."""
    mentions: Sequence[Mention]
    """One for each scan."""

    def mention_of(self, scan: Scan) -> Mention:
        return self.mentions[[each.view for each in self.scans].index(scan.view)]

    def is_current(self, access: Access) -> bool:
        """False if a table, or what the account may see of it, is not as it was when this was planned."""
        try:
            return all(
                access.table(scan.table.name) is scan.table
                and _sight(access, scan.table, scan.reading, deleting=scan.deleting) == scan.sight
                for scan in self.scans
            )
        except (NotFound, Forbidden):
            return False


def is_query(tree: exp.Expr | None) -> bool:
    described = tree.this if isinstance(tree, exp.Describe) else tree
    return isinstance(described, exp.Query | exp.Values | exp.Pivot | exp.Summarize)


def require_query(tree: exp.Expr, kind: str) -> None:
    if not is_query(tree):
        raise QueryError(
            f"A {kind} query must be a SELECT. Run any other statement by itself, not as a query."
        )


def plan_query(
    tree: exp.Expr,
    kind: Kind,
    access: Access,
    database: str,
    *,
    passing_on: str | None = None,
    deleting: bool = False,
) -> Plan:
    """`passing_on` names one more hidden column of the tables, which becomes the query's last.

    With `deleting`, the outermost table has the rows that the account may delete.
    """
    require_query(tree, kind)
    if writing := tree.find(exp.Insert, exp.Update, exp.Delete, exp.Merge, exp.Into, exp.Command, exp.Copy):
        raise QueryError(f"A query only reads, so it cannot hold {writing.key.upper()}.")
    if any(each.args.get("joins") and not each.args.get("from_") for each in tree.find_all(exp.Select)):
        raise QueryError("Syntax error: a JOIN needs a FROM before it.")
    tree = without_windows(tree, partial(_schema, access, database), PSEUDO_COLUMNS)
    mentions: list[tuple[exp.Table, Scan]] = []
    for node in tree.find_all(exp.Table):
        if found := resolve(node, kind, access, database):
            doomed = deleting and not mentions
            sight = _sight(access, *found, deleting=doomed)
            mentions.append((node, Scan(f"{SCAN_PREFIX}{len(mentions)}", *found, (), None, sight, doomed)))
    rewrite = Rewrite(tree, (name for _, scan in mentions for name in scan.definition.schema.names))
    scans = [_completed(scan, node, rewrite, passing_on) for node, scan in mentions]
    picks = None
    if len(scans) == 1 and (only := scans[0]).keys and only.keys.select is tree and not only.sight:
        select, alias, columns, _ = only.keys
        picks = picked_columns(select, alias, len(columns), only.definition, only.pseudo_columns)
    places = [Mention(node, known_as(node, scan.table.name)) for node, scan in mentions]
    return Plan(rewrite.sql(passing_on), scans, picks, places)


def _schema(access: Access, database: str, name: exp.Expr) -> RecordSchema:
    table = access.table(table_name(name, database))
    return (access.sight(table) or table).definition.schema


def _sight(access: Access, table: Table, reading: Reading, *, deleting: bool) -> Sight | None:
    if reading == "suspense":
        access.require_suspense(table)
    return access.deletable(table) if deleting else access.sight(table)


def _completed(scan: Scan, node: exp.Table, rewrite: Rewrite, passing_on: str | None) -> Scan:
    """Point the query's mention of a table at its scan, and note what the query wants of it."""
    named = {identifier.name.lower() for identifier in scope(node).find_all(exp.Identifier)}
    has_none = scan.reading in ("suspense", "static")
    offered = () if has_none else scan.sight.columns if scan.sight else PSEUDO_COLUMNS
    pseudo = tuple(name for name in PSEUDO_COLUMNS if name in named and name in offered)
    alias = rewrite.rename(node, scan.table.name, scan.view)
    hidden = [*pseudo, *filter(None, [passing_on])]
    if scan.definition.hides_key and scan.reading != "suspense":
        # A continuous query needs the key, whether or not it names it.
        if passing_on or HIDDEN_KEY in named:
            hidden.append(HIDDEN_KEY)
        else:
            scan = scan._replace(hides_key=True)
    rewrite.hide(node, alias, hidden, scan.definition.shown.schema.names)
    # Looking up a key that is hidden in some rows would tell which of them has it.
    by_key = scan.reading == "latest" and (
        not scan.sight or all(map(scan.sight.always_shows, scan.definition.key))
    )
    keys = key_filter(node, alias, scan.definition) if by_key else None
    return scan._replace(pseudo_columns=pseudo, keys=keys)


def bare_reading(table: Table, kind: Kind) -> Kind:
    """What a table's name alone means. A view's tuples are only the changes of its rows."""
    return "latest" if kind == "continuous" and table.is_view else kind


def resolve(node: exp.Table, kind: Kind, access: Access, database: str) -> tuple[Table, Reading] | None:
    """None for a source that is not one of Rowtide's tables."""
    source = node.this
    if isinstance(source, exp.Table | exp.Subquery | exp.Values) or _names_a_cte(node):
        return None
    if not isinstance(source, exp.Func):
        if node.name.lower().endswith((".csv", ".tsv", ".json", ".jsonl", ".parquet", ".avro", ".gz")):
            raise QueryError(f"SQL cannot read files. Load it first: rowtide publish TABLE {node.name}")
        table = access.table(table_name(node, database))
        return table, _reading(table, bare_reading(table, kind), kind, is_bare=True)
    function = (source.name if isinstance(source, exp.Anonymous) else source.sql_name()).lower()
    if function in ROW_FUNCTIONS:
        return None
    if function not in _READINGS:
        allowed = ", ".join([*_READINGS, *FORMS, *ROW_FUNCTIONS])
        raise QueryError(f"The table function {function}() is not available. These are: {allowed}.")
    if len(source.expressions) != 1 or not isinstance(source.expressions[0], exp.Column | exp.Literal):
        raise QueryError(f"{function}() takes one table's name, as in {function}(jobs).")
    table = access.table(table_name(source.expressions[0], database))
    return table, _reading(table, cast(Reading, function), kind, is_bare=False)


def _reading(table: Table, asked: Reading, kind: Kind, *, is_bare: bool) -> Reading:
    """A foreign table has only the rows that it has now, which a query of history may join."""
    if table.is_foreign and kind != "continuous" and (is_bare or asked == "latest"):
        return "static"
    table.require_log()
    return asked


def _names_a_cte(node: exp.Table) -> bool:
    if node.db or not isinstance(node.this, exp.Identifier):
        return False
    child: exp.Expr = node
    while (parent := child.parent) is not None:
        if isinstance(parent, exp.With):
            # Inside a CTE's own body, its name still means the table unless the WITH is recursive.
            visible = parent.expressions[: None if parent.recursive else child.index]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not child else []
        if any(cte.alias.lower() == node.name.lower() for cte in visible):
            return True
        child = parent
    return False
