"""The account `admin`, which the first server to start makes.

Its token is on disk before the catalog hears of it, and the account and the token are one change. So a start
that dies halfway leaves either nothing, or a file that the next start takes up.
"""

import asyncio
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from rowtide.access import tokens
from rowtide.access.accounts import Accounts
from rowtide.catalog.journal import Draft, Journal
from rowtide.errors import SettingsError
from rowtide.local.disk import sync

NAME = "admin"

_BY_HAND = "Make an admin with rowtide token create NEW_NAME --admin."


async def ensure_admin(journal: Journal, token_file: Path) -> bool:
    """Does nothing if there is an admin. Returns whether `token_file` holds the token of a new one."""
    accounts, issued = Accounts(journal), tokens.Tokens(journal)

    def has_admin() -> bool:
        return any(account.admin for account in accounts.all())

    def write(draft: Draft) -> None:
        if has_admin():
            return
        if accounts.find(NAME):
            raise SettingsError(f"No account is an admin, and the name {NAME} is taken. {_BY_HAND}")
        if issued.was_issued(secret):
            raise SettingsError(f"No account is an admin, and {token_file} holds an old token. {_BY_HAND}")
        issued.add(draft, secret, accounts.add(draft, NAME, "user", admin=True))

    await journal.refresh()
    if has_admin():
        return False
    try:
        is_ours = await asyncio.to_thread(_write_unless_present, token_file, tokens.new_secret())
        secret = await asyncio.to_thread(_read_private, token_file)
    except OSError as error:
        raise SettingsError(
            f"Cannot keep the admin's token in {token_file}: {error.strerror}. Give --admin-token-file."
        ) from None
    await journal.change(write)
    if is_ours and not issued.by_secret(secret):
        # A server with a file of its own got there first.
        await asyncio.to_thread(token_file.unlink, missing_ok=True)
    return issued.by_secret(secret) is not None


def _write_unless_present(path: Path, secret: str) -> bool:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secret, file=draft, flush=True)
        os.fsync(draft.fileno())
        # Unlike a rename, a link never replaces what another server has put there.
        path.hardlink_to(draft.name)
        sync(path.parent)
        return True
    return False


def _read_private(path: Path) -> str:
    with path.open(errors="replace") as file:
        status, secret = os.fstat(file.fileno()), file.read(1000).strip()
    if status.st_uid != os.geteuid() or status.st_mode & 0o077 or not tokens.PATTERN.fullmatch(secret):
        raise SettingsError(
            f"{path} is not a token that only you can read. Remove it, or give --admin-token-file."
        )
    return secret
