"""`rowtide data rule`"""

from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rowtide_app.cli import common
from rowtide_app.cli.common import Format, FormatOption, LimitOption, UsageError, counted, printable, say
from rowtide_app.cli.data.common import (
    CommentOption,
    DidArgument,
    GroupingOption,
    SourcesOption,
    WeightOption,
    group,
    is_direct,
    managing,
    require_change,
    say_if_still,
)
from rowtide_app.cli.data.showing import Size, ending, moment, print_one, print_rows, time_left, whole

if TYPE_CHECKING:
    from rowtide_agents.data import DataManager
    from rowtide_agents.data.catalog.rows import Lock, Rule
    from rowtide_agents.data.operations.rules import RuleReport

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="The rule's id.")]
RsesOption = Annotated[
    str, typer.Option(metavar="EXPRESSION", help="Where they may be, as in 'tier=1&cloud=UK'.")
]
WaitOption = Annotated[bool, typer.Option("--wait", help="Until it is OK. Fail if it gets stuck.")]
TimeoutOption = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Stop waiting after this long, as in 90 (seconds) or 10m."),
]


def register(app: typer.Typer) -> None:
    commands = {
        "add": add,
        "list": list_rules,
        "show": show,
        "explain": explain,
        "wait": wait,
        "locks": list_locks,
        "update": update,
        "move": move,
        "remove": remove,
    }
    group(app, "rule", "Rules, which say how many copies are kept, and where.", commands)


def add(
    context: typer.Context,
    did: DidArgument,
    copies: Annotated[int, typer.Option(metavar="N", help="Of each file.")],
    rses: RsesOption,
    grouping: GroupingOption = None,
    weight: WeightOption = None,
    lifetime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The rule ends after this long, as in 30d.")
    ] = None,
    sources: SourcesOption = None,
    activity: Annotated[
        str, typer.Option(metavar="TEXT", help="A label for its transfers.")
    ] = "User Subscriptions",
    priority: Annotated[int, typer.Option(metavar="N", help="From 1 to 5, whose transfers go first.")] = 3,
    comment: CommentOption = None,
    purge: Annotated[bool, typer.Option("--purge", help="When it ends, delete its copies at once.")] = False,
    locked: Annotated[bool, typer.Option("--lock", help="It cannot end until an admin unlocks it.")] = False,
    ignore_quota: Annotated[bool, typer.Option("--ignore-quota", help="For admins.")] = False,
    account: Annotated[
        str | None, typer.Option("--owner", metavar="ACCOUNT", help="Whose it is. Default: yours")
    ] = None,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Keep so many copies of each file in a DID, and print the rule's id."""
    seconds = _seconds(timeout, wait)
    with managing(context) as data:
        rule = data.add_rule(
            did,
            copies=copies,
            rses=rses,
            grouping=grouping or "DATASET",
            weight=weight,
            lifetime=lifetime,
            sources=sources,
            activity=activity,
            priority=priority,
            comment=comment,
            purge=purge,
            locked=locked,
            ignore_quota=ignore_quota,
            account=account,
        )
        _begun(context, data, rule, wait, seconds)


def move(
    context: typer.Context,
    id: IdArgument,
    rses: RsesOption,
    wait: WaitOption = False,
    timeout: TimeoutOption = None,
) -> None:
    """Replace a rule by one for other places, and print its id. The old one stays until that is OK."""
    seconds = _seconds(timeout, wait)
    with managing(context) as data:
        _begun(context, data, data.move_rule(id, rses), wait, seconds)


def wait(context: typer.Context, id: IdArgument, timeout: TimeoutOption = None) -> None:
    """Wait until a rule is OK, and fail if it gets stuck. With no worker, this does the work."""
    seconds = _seconds(timeout, True)
    with managing(context) as data:
        _wait(context, data, id, seconds)


def _seconds(timeout: str | None, is_waiting: bool) -> float | None:
    if timeout is not None and not is_waiting:
        raise UsageError("--timeout goes with --wait.")
    return None if timeout is None else common.seconds("--timeout", timeout)


def _begun(
    context: typer.Context, data: "DataManager", rule: "Rule", is_waiting: bool, seconds: float | None
) -> None:
    print(rule.id, flush=True)
    if rule.is_locked:
        say("The rule is locked, so it cannot end until an admin unlocks it.")
    elif rule.expires_at:
        say(ending("The rule ends", rule.expires_at).lstrip())
    if is_waiting:
        _wait(context, data, rule.id, seconds)
    elif rule.state == "STUCK":
        say(f"The rule is stuck. See why with: rowtide data rule explain {rule.id}")
    elif rule.state != "OK":
        say_if_still(data, *[f"rowtide data rule wait {rule.id}"] * is_direct(context))


def _wait(context: typer.Context, data: "DataManager", id: str, seconds: float | None) -> None:
    from rowtide_app.cli.data import progress

    if data.get_rule(id).state == "REPLICATING" and not (is_direct(context) or data.status().is_paused):
        say_if_still(data)
    with progress.of_rule(data, id) as on_look:
        rule = data.wait(id, timeout=seconds, on_look=on_look)
    if rule.state != "OK":
        for sentence in data.explain_rule(id).sentences:
            say(sentence)
        raise typer.Exit(1)
    copies = counted(rule.copies, "copy", "copies")
    say(f"The rule is OK: it keeps {copies} of each file in {rule.did}, which makes {rule.locks_ok:,}.")
    if rule.is_incomplete:
        say(f"Warning: {rule.did} is incomplete. See: rowtide data rule explain {id}")


def list_rules(
    context: typer.Context,
    did: Annotated[str | None, typer.Argument(metavar="DID", help="Only those on this.")] = None,
    account: Annotated[
        str | None, typer.Option("--owner", metavar="ACCOUNT", help="Only this account's.")
    ] = None,
    state: Annotated[
        Literal["OK", "REPLICATING", "STUCK", "SUSPENDED", "REMOVING"] | None,
        typer.Option(
            "--state",
            metavar="STATE",
            case_sensitive=False,
            help="One of ok, replicating, stuck, suspended and removing.",
        ),
    ] = None,
    subscription: Annotated[str | None, typer.Option(metavar="NAME", help="Only those that it made.")] = None,
    limit: LimitOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List the rules on a DID, or else yours. An admin sees everyone's."""
    from rowtide_agents.data.operations.rules import RuleReport

    with managing(context) as data:
        found = data.list_rules(did, account=account, state=state, subscription=subscription)
        if did and not (account or state or subscription):
            if_none = f"{did} has no rule of its own. To see what keeps it: rowtide data replica list {did}"
        else:
            if_none = "There are no such rules."
        print_rows(islice(found, limit), RuleReport, _brief, format, if_none=if_none)


def _brief(rule: "RuleReport") -> dict[str, Any]:
    locks = rule.locks_ok + rule.locks_replicating + rule.locks_stuck
    return {
        "id": rule.id,
        "did": rule.did,
        "copies": rule.copies,
        "rses": rule.rses,
        "state": rule.state + ", incomplete" * rule.is_incomplete,
        "there": f"{rule.locks_ok:,} of {locks:,}",
        "account": rule.account,
        "ends": "locked" if rule.is_locked else rule.expires_at,
    }


def show(context: typer.Context, id: IdArgument, format: FormatOption = Format.table) -> None:
    """Describe a rule in full."""
    with managing(context) as data:
        print_one(whole(data.get_rule(id)), format)


def explain(context: typer.Context, id: IdArgument) -> None:
    """Say what a rule still lacks, why, and what happens next."""
    with managing(context) as data:
        print(*map(printable, data.explain_rule(id).sentences), sep="\n")


def list_locks(
    context: typer.Context,
    id: IdArgument,
    limit: LimitOption = None,
    format: FormatOption = Format.table,
) -> None:
    """List a rule's locks: one for each copy of each file."""
    from rowtide_agents.data.catalog.rows import Lock

    with managing(context) as data:
        found = islice(data.list_locks(id), limit)
        print_rows(found, Lock, _brief_lock, format, if_none="The rule has no locks.")


def _brief_lock(lock: "Lock") -> dict[str, Any]:
    return {"did": lock.did, "rse": lock.rse, "state": lock.state, "size": Size(lock.bytes)}


def update(
    context: typer.Context,
    id: IdArgument,
    lifetime: Annotated[
        str | None, typer.Option(metavar="DURATION", help="From now, as in 30d, or forever.")
    ] = None,
    copies: Annotated[int | None, typer.Option(metavar="N", help="Fewer than it has.")] = None,
    locked: Annotated[bool | None, typer.Option("--lock/--unlock", help="For admins.")] = None,
    suspended: Annotated[
        bool | None, typer.Option("--suspend/--resume", help="Suspended, it places nothing more.")
    ] = None,
    purge: Annotated[
        bool | None, typer.Option("--purge/--no-purge", help="When it ends, delete its copies at once.")
    ] = None,
    comment: CommentOption = None,
    retry: Annotated[bool, typer.Option("--retry", help="Repair it now, if it is stuck.")] = False,
) -> None:
    """Change a rule. What you leave out is kept."""
    require_change(context)
    with managing(context) as data:
        rule = data.update_rule(
            id,
            lifetime=lifetime,
            copies=copies,
            locked=locked,
            suspended=suspended,
            purge=purge,
            comment=comment,
            retry=retry,
        )
        end = ending("It ends", rule.expires_at) if lifetime and not rule.is_locked else ""
        say(f"Changed the rule {id}.{end}")
        if retry or copies or suspended is False:
            say_if_still(data, *[f"rowtide data rule wait {id}"] * is_direct(context))


def remove(
    context: typer.Context,
    id: IdArgument,
    now: Annotated[bool, typer.Option("--now", help="At once, with no way back.")] = False,
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete the copies that nothing else keeps, but for the last.")
    ] = False,
) -> None:
    """End a rule after an hour. Its copies stay until their space is needed."""
    with managing(context) as data:
        before, rule = data.get_rule(id), data.remove_rule(id, now=now, purge=purge)
        if now or not rule.expires_at:
            say(f"The rule {id} is being removed.")
            say_if_still(data)
        else:
            is_cut_short = before.expires_at and before.expires_at > rule.expires_at
            lifetime = (
                f"'{time_left(before.expires_at)}'" if before.expires_at and is_cut_short else "forever"
            )
            undo = f"rowtide data rule update {id} --lifetime {lifetime}"
            undo += " --no-purge" * (purge and not before.purge)
            say(f"The rule ends at {moment(rule.expires_at)}. To undo that: {undo}")
