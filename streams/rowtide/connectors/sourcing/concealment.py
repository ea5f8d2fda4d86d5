"""Stops a source at a new table or column that may hold what its options leave out, under another name."""

from collections.abc import Iterator

from rowtide.catalog.connectors import Connector
from rowtide.connectors.choice import Choice
from rowtide.connectors.running import running_source
from rowtide.connectors.sourcing.tables import Layout
from rowtide.engine import Engine
from rowtide.errors import ConnectorError


async def require_none_revealed(engine: Engine, source: Connector, layout: Layout) -> None:
    """`source` is its entry as it is before it takes this layout."""
    if not layout.is_database:
        return
    if (copied := source.copied.get(layout.outside)) is None:
        for other in _filtered_lookalikes(source, layout):
            raise ConnectorError(
                f"{layout.outside} is new, and looks like {other}, whose filters would not apply to it. "
                "Put it in exclude_tables, give it filters too, or RESET the source to publish it whole."
            )
        if Choice(source.options).excluded_unseen():
            for name in (await _seen_now(engine, source)).excluded_unseen():
                raise ConnectorError(
                    f"The option exclude_tables leaves out {name}, which has gone, and {layout.outside} may "
                    f"be its new name. Put that in the option in place of {name}, or take {name} out of it."
                )
        return
    added = [outside for outside, name in layout.names.items() if name not in copied]
    if added and (hidden := source.left_out.get(layout.outside)):
        still = {name.lower() for name in (await _seen_now(engine, source)).left_out(layout.outside)}
        for name in (name for name in hidden if name.lower() not in still):
            raise ConnectorError(
                f"The options leave out {name}, which has gone, and {layout.outside}.{added[0]} may be its "
                f"new name. Leave that out in its place. To publish it, take {name} out of the options, "
                "or RESET the source if a pattern left it out."
            )


def _filtered_lookalikes(source: Connector, layout: Layout) -> Iterator[str]:
    """A table that is renamed, copied for safety or rebuilt by a migration has most of the same columns."""
    choice = Choice(source.options)
    for other, copied in source.copied.items():
        hides_columns = not all(choice.has_column(other, name) for name in layout.names)
        hides_rows = choice.where(other) and not layout.where
        if (hides_columns or hides_rows) and 2 * len({*copied} & {*layout.copied}) > len(copied):
            yield other


async def _seen_now(engine: Engine, source: Connector) -> Choice:
    """The running instance remembers names that have gone, so another is asked."""
    async with running_source(engine, source) as thread:
        choice = thread.plugin.context.choice
        for shape in await thread.call(thread.plugin.discover):
            if choice.has_table(shape.name):
                Layout.of(shape, source, thread.plugin)
    return choice
