"""What a caller's grants add to a query's need, and what they spare it."""

from functools import lru_cache, reduce

from rowtide.access.sight import Share, Sight
from rowtide.predicates import EVERYTHING, NOTHING, Predicate
from rowtide.predicates.reading import predicate_of
from rowtide.sql.needs import Need


def within_grants(need: Need, sight: Sight | None) -> Need:
    """Whichever copy answers must have the columns that grants judge by, and need have no row that they hide.

    This blocks.
    """
    if sight is None:
        return need
    judged = (name for share in sight.shares if share.rows for name in share.rows.columns)
    visible = reduce(Predicate.__or__, (rows_of(share, sight).plain for share in sight.shares), NOTHING)
    columns = list(dict.fromkeys([*need.columns, *judged]))
    return within_grants(Need(columns, need.where & visible, need.limit), sight.within)


@lru_cache(maxsize=1024)
def rows_of(share: Share, sight: Sight) -> Predicate:
    """This blocks."""
    return (
        predicate_of(share.rows.test, sight.table.definition.schema, sight.duck) if share.rows else EVERYTHING
    )
