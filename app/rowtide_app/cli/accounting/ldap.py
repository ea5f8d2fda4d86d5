"""`rowtide accounting ldap`"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rowtide.errors import SettingsError
from rowtide_app.cli.accounting.common import run
from rowtide_app.cli.common import Format, FormatOption, UsageError, counted, group, say, warn

if TYPE_CHECKING:
    from rowtide_agents.accounting.directory import Outcome

ldap = group("Exchange users and members with LDAP.")

Url = Annotated[str, typer.Argument(metavar="URL", help="Either ldaps://HOST, or ldap://HOST for StartTLS.")]
UsersBase = Annotated[str, typer.Option(metavar="DN", help="The DN under which the users are.")]
GroupsBase = Annotated[str, typer.Option(metavar="DN", help="The DN under which the projects' groups are.")]
BindDn = Annotated[str | None, typer.Option(metavar="DN", help="Who to bind as. Default: nobody")]
PasswordFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Holds the password. Default: ROWTIDE_LDAP_PASSWORD")
]
CaFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The authorities to trust. Default: this machine's")
]
NoTls = Annotated[bool, typer.Option("--no-tls", help="Do without TLS, and so without a password.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the changes, and make none.")]


def register(app: typer.Typer) -> None:
    app.add_typer(ldap, name="ldap")


@ldap.command("import")
def import_from_ldap(
    context: typer.Context,
    url: Url,
    users_base: UsersBase,
    groups_base: GroupsBase,
    user_filter: Annotated[
        str | None, typer.Option(metavar="FILTER", help="Only the users that match this LDAP filter.")
    ] = None,
    group_filter: Annotated[
        str | None, typer.Option(metavar="FILTER", help="Only the groups that match this LDAP filter.")
    ] = None,
    bind_dn: BindDn = None,
    password_file: PasswordFile = None,
    ca_file: CaFile = None,
    no_tls: NoTls = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove members and deactivate users that the directory lacks.")
    ] = False,
    dry_run: DryRun = False,
    format: FormatOption = Format.table,
) -> None:
    """Take users from a directory, and its groups as projects and their members."""
    from rowtide_agents.accounting.directory import Layout, Server, import_people

    server = Server(url, bind_dn, _password(password_file, bind_dn), ca_file, no_tls)
    layout, options = (
        Layout(users_base, groups_base, user_filter, group_filter),
        {"prune": prune, "dry_run": dry_run},
    )
    outcome = run(context, lambda centre: import_people(centre, server, layout, **options), install=True)
    _report(outcome, format, dry_run)


@ldap.command("export")
def export_to_ldap(
    context: typer.Context,
    url: Url,
    users_base: UsersBase,
    groups_base: GroupsBase,
    bind_dn: BindDn = None,
    password_file: PasswordFile = None,
    ca_file: CaFile = None,
    no_tls: NoTls = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove from projects' groups those who are not members.")
    ] = False,
    dry_run: DryRun = False,
    format: FormatOption = Format.table,
) -> None:
    """Write users to a directory, and projects as groups."""
    from rowtide_agents.accounting.directory import Layout, Server, export_people

    server = Server(url, bind_dn, _password(password_file, bind_dn), ca_file, no_tls)
    layout = Layout(users_base, groups_base)
    outcome = run(context, lambda centre: export_people(centre, server, layout, prune=prune, dry_run=dry_run))
    _report(outcome, format, dry_run)


def _password(file: Path | None, bind_dn: str | None) -> str | None:
    """It is never an argument, which any user could see with ps."""
    if file is None:
        return os.environ.get("ROWTIDE_LDAP_PASSWORD")
    if not bind_dn:
        raise UsageError("--password-file needs --bind-dn.")
    try:
        return file.read_text("utf-8-sig", "surrogateescape").rstrip("\n")
    except OSError as error:
        raise SettingsError(f"Cannot read the password in {file}: {error.strerror}.") from None


def _report(outcome: "Outcome", format: Format, dry_run: bool) -> None:
    from rowtide_agents.accounting.directory import Change
    from rowtide_app.cli.printing import print_rows

    if outcome.changes or format is not Format.table:
        print_rows((each._asdict() for each in outcome.changes), Change._fields, format)
    warn(outcome.warnings)
    say(f"{'Would make' if dry_run else 'Made'} {counted(len(outcome.changes), 'change')}.")
