"""What a query's time went to, and so what a copy might be of."""

from functools import lru_cache

from sqlglot.tokenizer_core import TokenType

from rowtide.catalog.placements import Subject
from rowtide.placement.entries import Asked, Entry
from rowtide.sql.dialect import tokenize

_NESTING = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}


def subjects_of(entry: Entry) -> list[Subject]:
    """All of which a copy might have answered it."""
    return [
        *map(producer_of, entry.asked),
        *([Subject("view", entry.tables[0], _unsorted(entry.query))] if entry.viewable else []),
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
def _unsorted(query: str) -> str:
    """Without its last ORDER BY and LIMIT, which the mediator applies to a view's rows."""
    depth = end = 0
    for token in tokenize(query):
        depth += _NESTING.get(token.token_type, 0)
        if not depth and token.token_type in (TokenType.ORDER_BY, TokenType.LIMIT):
            break
        end = token.end + 1
    return query[:end]
