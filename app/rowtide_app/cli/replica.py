"""`rowtide replica`"""

from typing import Annotated

import typer

from rowtide_app.cli.common import Format, FormatOption, Target, counted, group, say

app = group("Check the copies that sinks keep.")


@app.command()
def verify(
    context: typer.Context,
    sink: Annotated[str, typer.Argument(metavar="SINK", help="The sink that keeps the copy.")],
    repair: Annotated[
        bool, typer.Option("--repair", help="Have the sink mend them, and compare again.")
    ] = False,
    format: FormatOption = Format.table,
) -> None:
    """Find a replica's missing, extra, different and suspended rows. The exit status is 1 if any remain."""
    from rowtide.connectors.verifying.verification import FAULTS
    from rowtide.sql.dialect import quote
    from rowtide_app.cli.printing import print_result

    target: Target = context.obj
    with target.connect() as db:
        result = db.execute(f"VERIFY SINK {quote(sink)}{' REPAIR' if repair else ''}")
    print_result(result, format)
    counts = {row["outcome"]: row["after_repair" if repair else "found"] for row in result}
    if wrong := sum(counts[each] for each in FAULTS):
        say(f"The copy is wrong in {counted(wrong, 'row')}.{'' if repair else ' --repair mends it.'}")
    if suspended := counts["suspended"]:
        say(f"The copy differs in {counted(suspended, 'suspended row')}. See why: rowtide suspense list.")
    if wrong or suspended:
        raise typer.Exit(1)
    say("The copy is right.")
