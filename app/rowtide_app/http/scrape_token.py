"""A file in which a server keeps a live token for Prometheus, which reads it again at every scrape."""

import asyncio
import logging
import os
import tempfile
from datetime import timedelta
from pathlib import Path

from rowtide.access import tokens
from rowtide.access.accounts import Account, Accounts
from rowtide.access.grants import METRICS, grants_on, identity
from rowtide.backend import run_script
from rowtide.clock import micros, now_micros
from rowtide.errors import Error, SettingsError
from rowtide.host import Host

ACCOUNT = "prometheus"
LIFETIME = timedelta(days=30)

_CHECK_EVERY_SECONDS = 60

logger = logging.getLogger("rowtide.server")


class ScrapeToken:
    def __init__(self, host: Host, path: Path) -> None:
        self._session = host.session()
        self._catalog = host.engine.catalog
        self._journal = self._catalog.journal
        self._accounts, self._tokens = Accounts(self._journal), tokens.Tokens(self._journal)
        self._path = path

    async def keep(self) -> None:
        """Renew until cancelled."""
        while True:
            await asyncio.sleep(_CHECK_EVERY_SECONDS)
            try:
                await self.renew()
            except Error as error:
                logger.warning("Cannot renew the scrape token: %s", error)

    async def renew(self) -> None:
        """Keeps the file's token while it has over half of its life to run."""
        try:
            old = await self._current()
            account = await self._account(old)
            if old and old.expires - now_micros() > micros(LIFETIME / 2):
                return
            await self._issue(account)
        except OSError as error:
            raise SettingsError(f"Cannot keep the scrape token in {self._path}: {error.strerror}.") from None
        if old:
            await self._tokens.revoke(old)

    async def _current(self) -> tokens.Token | None:
        """None if the file is empty or missing, or its token no longer logs in."""
        secret = await asyncio.to_thread(_read, self._path)
        await self._journal.refresh()
        token = self._tokens.by_secret(secret)
        holder = self._accounts.by_id(token.account_id) if token else None
        if (secret and not tokens.PATTERN.fullmatch(secret)) or (holder and holder.name.lower() != ACCOUNT):
            raise SettingsError(
                f"{self._path} holds something else. Give the scrape token a file of its own."
            )
        return token if holder else None

    async def _account(self, token: tokens.Token | None) -> Account:
        """Looked at every time, since an admin may have changed it after the token was made."""
        if not self._accounts.find(ACCOUNT):
            await run_script(
                self._session, f"CREATE SERVICE IF NOT EXISTS {ACCOUNT} WITH (reuse_name = true)"
            )
        account = self._accounts.get(ACCOUNT)
        if account.admin or account.kind != "service":
            if token:
                await self._tokens.revoke(token)
            what = "an admin" if account.admin else f"a {account.kind}"
            raise SettingsError(
                f"The account {ACCOUNT} is {what}. The scrape token is only for a service that is no admin."
            )
        if not grants_on(self._catalog, account.id, identity(self._catalog, METRICS)):
            await run_script(self._session, f"GRANT SELECT ON ALL METRICS TO {ACCOUNT}")
        return account

    async def _issue(self, account: Account) -> None:
        """The disk comes first, so that one that refuses does not leave a token in the log at every try."""
        secret = tokens.new_secret()
        draft = await asyncio.to_thread(_write_beside, self._path, secret)
        try:
            await self._journal.change(lambda change: self._tokens.add(change, secret, account, LIFETIME))
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        await self._session.audit("CREATE", f"The scrape token {tokens.id_of(secret)}.", always=True)


def _read(path: Path) -> str:
    try:
        with path.open(errors="replace") as file:
            return file.read(1000).strip()
    except FileNotFoundError:
        return ""


def _write_beside(path: Path, secret: str) -> Path:
    """Prometheus is another user, and reads it through the file's group."""
    draft = tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", delete=False)  # noqa: SIM115
    try:
        with draft:
            os.fchmod(draft.fileno(), 0o640)
            print(secret, file=draft, flush=True)
            os.fsync(draft.fileno())
    except OSError:
        Path(draft.name).unlink()
        raise
    return Path(draft.name)
