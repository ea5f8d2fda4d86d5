"""`rowtide data quota` and `account`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from rowtide_app.cli.common import Format, FormatOption, UsageError, say
from rowtide_app.cli.data.common import group, managing, say_if_still
from rowtide_app.cli.data.showing import Size, print_rows

if TYPE_CHECKING:
    from rowtide_agents.data.operations.accounts import Share

AccountArgument = Annotated[str, typer.Argument(metavar="ACCOUNT", help="A user or a group.")]
RsesArgument = Annotated[str, typer.Argument(metavar="RSES", help="A storage element, or an expression.")]
TotalOption = Annotated[bool, typer.Option("--total", help="A cap on their sum, on top of each one's quota.")]


def register(app: typer.Typer) -> None:
    quotas = {"set": set_quota, "remove": remove_quota, "list": list_usage}
    group(app, "quota", "What accounts hold, and may hold.", quotas)
    accounts = {"charge": charge, "charge-now": charge_now, "adopt": adopt}
    group(app, "account", "Who pays for storage, and who inherits it.", accounts)


def set_quota(
    context: typer.Context,
    account: AccountArgument,
    rses: RsesArgument,
    limit: Annotated[str, typer.Argument(metavar="SIZE", help="As in 500GB or 10TiB, or unlimited.")],
    total: TotalOption = False,
) -> None:
    """Set an account's quota at each storage element that matches now."""
    with managing(context) as data:
        quotas = data.set_quota(account, rses, limit, total=total)
    amount = "any amount" if quotas[0].bytes is None else f"{Size(quotas[0].bytes)}"
    places = "in all at" if total else "at each of" if len(quotas) > 1 else "at"
    say(f"{quotas[0].account} may hold {amount} {places} {', '.join(each.rses for each in quotas)}.")


def remove_quota(
    context: typer.Context, account: AccountArgument, rses: RsesArgument, total: TotalOption = False
) -> None:
    """Remove a quota. With none at a storage element, only an admin can put more there."""
    with managing(context) as data:
        data.remove_quota(account, rses, total=total)
    say(f"Removed the {'total ' * total}quota of {account} at {rses}.")


def list_usage(
    context: typer.Context,
    account: Annotated[str | None, typer.Argument(metavar="ACCOUNT", help="Only this one.")] = None,
    format: FormatOption = Format.table,
) -> None:
    """List what your accounts hold and may hold. An admin sees everyone's."""
    from rowtide_agents.data.operations.accounts import Share

    with managing(context) as data:
        shares = data.list_usage(account)
    print_rows(shares, Share, _brief, format, if_none="There is no quota, and no use.")


def _brief(share: "Share") -> dict[str, Any]:
    return {
        "account": share.account,
        "at": f"{share.rses} in all" if share.is_total else share.rses,
        "used": Size(share.bytes),
        "quota": "unlimited" if share.quota is None else Size(share.quota),
        "charged to": share.project,
    }


def charge(
    context: typer.Context,
    account: AccountArgument,
    project: Annotated[str | None, typer.Argument(metavar="PROJECT", help="One of accounting's.")] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Charge it to none.")] = False,
) -> None:
    """From now on, charge an account's storage to a project."""
    if stop == (project is not None):
        raise UsageError("Give either a PROJECT or --stop.")
    with managing(context) as data:
        charged = data.charge_to(account, project)
    say(f"From now on, the storage of {charged.account} is charged to {charged.project or 'no project'}.")


def charge_now(context: typer.Context) -> None:
    """Charge for all storage up to now, which is otherwise done as each day ends."""
    with managing(context) as data:
        data.charge_now()
        say("The storage up to now is on its way to accounting.")
        say_if_still(data)


def adopt(context: typer.Context, account: AccountArgument) -> None:
    """Give a new account the scopes, rules and quotas of the dropped one whose name it has."""
    with managing(context) as data:
        say(f"{data.adopt_account(account).account} has the scopes, rules and quotas of that name.")
