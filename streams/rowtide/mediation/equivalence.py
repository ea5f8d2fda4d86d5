"""What a materialized view is a copy of, judged from its text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from rowtide.access.access import Access
from rowtide.catalog import Table
from rowtide.catalog.views import Generation
from rowtide.engine import Engine
from rowtide.errors import Error
from rowtide.predicates import Predicate
from rowtide.sql.dialect import Statement, clauses_beyond, parse_one, tokenize
from rowtide.sql.needs import need_of
from rowtide.sql.plan import Plan, plan_query

_ENDINGS = ("order", "limit", "offset")


class Part(NamedTuple):
    """Some rows and columns of one table."""

    where: Predicate
    columns: Mapping[str, str]
    """The view's name for each of the table's."""


@dataclass(frozen=True)
class Equivalent:
    """A view that, once caught up, has just what its SELECT would give."""

    view: Table
    generation: Generation
    part: Part | None
    """Unless it does more than filter and pick columns."""

    def ending_of(self, query: Statement, names: Sequence[str]) -> str | None:
        """What follows the view's SELECT in a query that only sorts or limits it. `names` are its columns."""
        ours, theirs = tokenize(self.generation.recipe.query), tokenize(query.text)
        if [*map(_spelling, ours)] != [*map(_spelling, theirs[: len(ours)])]:
            return None
        if not (rest := theirs[len(ours) :]):
            return ""
        order, outputs = query.tree.args.get("order"), [name.lower() for name in names]
        for key in (each.this for each in order.expressions) if order else ():
            is_named = isinstance(key, exp.Column) and not key.table and outputs.count(key.name.lower()) == 1
            if not (is_named or key.is_int or key.sql().upper() == "ALL"):
                return None
        clauses = filter(None, map(query.tree.args.get, _ENDINGS))
        if any(each.find(exp.Query) for each in clauses):
            return None
        return (
            query.text[rest[0].start :]
            if rest[0].token_type in (TokenType.ORDER_BY, TokenType.LIMIT)
            else None
        )

    def may_begin(self, query: Statement) -> bool:
        """Quick, since most queries are not a view's."""
        return _squeezed(query.text).startswith(_squeezed(self.generation.recipe.query))


def equivalent_of(engine: Engine, view: Table, generation: Generation) -> Equivalent | None:
    """This blocks."""
    recipe, catalog = generation.recipe, engine.catalog
    if recipe.needs_ticks or recipe.options.get("grace") is not None:
        return None
    if any(each.sight or each.archive_id or any(each.starts) for each in recipe.readings):
        return None
    try:
        tree = parse_one(recipe.query).tree
        plan = plan_query(tree, "latest", Access(engine, None), recipe.database)
    except Error:
        return None
    created = min((each.time for each in catalog.journal.revisions(generation.key)), default=0)
    for table in (scan.table for scan in plan.scans):
        # A view remembers what has expired, and keeps the columns and names that it was made with.
        options = [each.definition.options for each in table.versions]
        expires = any(
            each.latest_retention or (each.history_retention and not table.is_view) for each in options
        )
        if expires or table.schema_since >= created:
            return None
    if any(map(tree.args.get, _ENDINGS)) or any(
        scan.table.is_view and not scan.reads_store for scan in plan.scans
    ):
        return None
    return Equivalent(view, generation, _part(engine, view, tree, plan))


def _part(engine: Engine, view: Table, tree: exp.Expr, plan: Plan) -> Part | None:
    if not isinstance(tree, exp.Select) or clauses_beyond(tree, "expressions", "from_", "where"):
        return None
    if len(plan.scans) != 1 or plan.mentions[0].node.parent_select is not tree:
        return None
    [scan], picked = plan.scans, list[str]()
    schema = scan.table.definition.shown.schema
    for selected in (each.unalias() for each in tree.expressions):
        if isinstance(selected, exp.Star) and not clauses_beyond(selected):
            picked += schema.names
        elif isinstance(selected, exp.Column) and selected.table.lower() in (
            "",
            plan.mentions[0].alias.lower(),
        ):
            picked.append(column.name if (column := schema.find(selected.name)) else "")
        else:
            return None
    where, own = need_of(plan, scan, {}, engine.batch_duck).where, view.definition.shown.schema.columns
    if not where.is_exact or len(own) != len(picked) or (scan.table.definition.key and not scan.reads_store):
        return None
    pairs = zip(map(schema.find, picked), own, strict=True)
    columns = {base.name: copy.name for base, copy in pairs if base and base.sql_type == copy.sql_type}
    return Part(where, columns) if columns else None


def _spelling(token: Token) -> tuple[TokenType, str]:
    is_name = token.token_type in (TokenType.VAR, TokenType.IDENTIFIER)
    is_text = "STRING" in token.token_type.name
    return TokenType.VAR if is_name else token.token_type, token.text if is_text else token.text.lower()


@lru_cache(maxsize=256)
def _squeezed(sql: str) -> str:
    return "".join(sql.lower().replace('"', "").split())
