"""A database of one's own for a PostgreSQL source to read."""

from collections import Counter
from contextlib import contextmanager

import pytest

import rowtide
from tests.connectors.helpers import shown
from tests.engine.helpers import tuples
from tests.support import eventually


class Shop:
    def __init__(self, server, monkeypatch):
        self.server, self.database = server, server.new_database()
        self.options = "connector = 'postgres', url = 'env:SHOP_URL'"
        monkeypatch.setenv("SHOP_URL", server.url(self.database))

    def __call__(self, sql, parameters=None):
        return self.server.run(sql, parameters, self.database)

    def connect(self):
        return self.server.connect(self.database)

    def source(self, options=""):
        return f"CREATE SOURCE shop WITH ({self.options}{options and ', '}{options})"

    def slot(self, what):
        return self(f"SELECT {what} FROM pg_replication_slots WHERE database = current_database()")

    def leftovers(self):
        return self.slot("slot_name") + self("SELECT pubname FROM pg_publication")

    @contextmanager
    def unreachable(self):
        self.server.stop()
        try:
            yield
        finally:
            self.server.start()

    def remove(self):
        """With its slots, of which the server has only so many."""
        self.slot("pg_terminate_backend(active_pid, 5000)")
        self.server.drop_database(self.database)


async def equals_its_source(db, shop, query, own=None):
    """Waits until a query gives the same rows in both."""

    async def difference():
        theirs = Counter(shop(query))
        try:
            ours = Counter(tuples(await db.latest(own or query)))
        except rowtide.Error as error:
            return str(error)
        return ours != theirs and f"lacks {list(theirs - ours)[:5]}, and has {list(ours - theirs)[:5]}"

    async def is_equal():
        return not await difference()

    try:
        await eventually(is_equal)
    except AssertionError:
        pytest.fail(f"{query}: {await difference()}; {(await shown(db, 'shop'))['error']}")
