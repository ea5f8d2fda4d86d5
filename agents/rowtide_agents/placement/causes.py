"""What a query's time went to, and so what a copy might be of."""

from functools import lru_cache

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from rowtide.catalog.placements import Subject
from rowtide.placement.entries import Asked, Entry
from rowtide.sql.dialect import clauses_beyond, parse_one, tokenize

_NESTING = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}


def subjects_of(entry: Entry) -> list[Subject]:
    """All of which a copy might have answered it."""
    select = _view_for(entry.query) if entry.viewable else None
    return [
        *map(producer_of, entry.asked),
        *([Subject("view", entry.tables[0], select)] if select else []),
        *(Subject("archive", table) for table in dict.fromkeys(entry.histories)),
    ]


def producer_of(asked: Asked) -> Subject:
    return Subject("cache", asked.table_name, asked.producer.lower())


def culprits(entry: Entry, slower_than: float | None) -> list[Subject]:
    """Of a query that was slower than this or, with None, was not answered in full."""
    if slower_than is None:
        return list(dict.fromkeys(producer_of(each) for each in entry.asked if each.failed))
    # Producers are asked together, so several can each take most of the time.
    long = min(slower_than, entry.seconds / 2)
    slow = dict.fromkeys(producer_of(each) for each in entry.asked if each.failed or each.seconds > long)
    return [*slow] or [each for each in subjects_of(entry) if each.kind != "cache"]


@lru_cache(maxsize=4096)
def _view_for(query: str) -> str | None:
    """None if the mediator would pass it over: it would have every row of a table, or not what sorts them."""
    tree = parse_one(query).tree
    order = tree.args.get("order")
    if order and not all(
        isinstance(each.this, exp.Column | exp.Literal | exp.Var) for each in order.expressions
    ):
        return None
    is_bare = (
        isinstance(tree, exp.Select)
        and not clauses_beyond(tree, "expressions", "from_", "order", "limit", "offset")
        and not tree.find(exp.Subquery)
        and all(isinstance(each.unalias(), exp.Column | exp.Star) for each in tree.expressions)
    )
    return None if is_bare else _unsorted(query)


def _unsorted(query: str) -> str:
    """Without its last ORDER BY and LIMIT, which the mediator applies to a view's rows."""
    depth = end = 0
    for token in tokenize(query):
        depth += _NESTING.get(token.token_type, 0)
        if not depth and token.token_type in (TokenType.ORDER_BY, TokenType.LIMIT):
            break
        end = token.end + 1
    return query[:end]
