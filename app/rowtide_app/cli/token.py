"""`rowtide token`"""

from typing import Annotated

import typer

from rowtide.errors import AlreadyExists
from rowtide_app.cli.common import Format, FormatOption, Target, group, say

app = group("Make, list and revoke access tokens.")


@app.command()
def create(
    context: typer.Context,
    account: Annotated[
        str, typer.Argument(metavar="ACCOUNT", help="Whose it is. A missing account is made as a user.")
    ],
    admin: Annotated[bool, typer.Option("--admin", help="Make the new account an admin.")] = False,
    expires: Annotated[str, typer.Option(metavar="DURATION", help="How long the token lasts.")] = "90d",
) -> None:
    """Print a new token, which cannot be shown again."""
    from rowtide.access.tokens import parse_lifetime
    from rowtide.sql.dialect import literal

    parse_lifetime(expires)
    target: Target = context.obj
    name = literal(account)
    with target.connect() as db:
        found = next(
            (row for row in db.execute("SHOW ACCOUNTS") if row["name"].lower() == account.lower()), None
        )
        if not found:
            db.execute(f"CREATE USER {name} WITH (admin = {admin})")
            say(f"Made the user {account}, {'an admin' if admin else 'who has no grants yet'}.")
        elif admin and not found["admin"]:
            raise AlreadyExists(
                f"--admin is for a new account, and the {found['kind']} {found['name']} exists. "
                f"To make it an admin, run: ALTER {found['kind'].upper()} {found['name']} SET (admin = true)"
            )
        [created] = db.execute(f"CREATE TOKEN FOR {name} WITH (expires = {literal(expires)})")
    print(created["token"])


@app.command("list")
def list_tokens(context: typer.Context, format: FormatOption = Format.table) -> None:
    """List tokens, without their secrets: all for an admin, and otherwise your own."""
    from rowtide_app.cli.printing import print_result

    with context.obj.connect() as db:
        print_result(db.execute("SHOW TOKENS"), format)


@app.command()
def revoke(
    context: typer.Context,
    id: Annotated[str, typer.Argument(metavar="ID", help="Its id as list gives it, or the whole token.")],
) -> None:
    """End a token at once, on every server."""
    from rowtide.access.tokens import id_of
    from rowtide.sql.dialect import literal

    with context.obj.connect() as db:
        db.execute(f"DROP TOKEN {literal(id_of(id))}")
    say("Revoked.")
