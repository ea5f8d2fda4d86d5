from typing import NamedTuple

import pytest

import rowtide
from tests.accounting.gate.granting import SCHEDULER
from tests.accounting.samples import allocation
from tests.cli.commands import Rowtide
from tests.serving import Served


class Site(NamedTuple):
    server: Served
    db: rowtide.Connection
    """An admin's."""
    token: str
    """The scheduler's, which has only the grant that the manual gives it."""

    def fund(self, project, amount, **columns):
        self.db.publish("accounting.allocations", [allocation(project, amount, project=project, **columns)])

    def holds(self, project):
        return list(self.db.latest("FROM accounting.holds WHERE project = ? ORDER BY placed_at", [project]))

    def balance(self, project):
        [row] = self.db.latest("FROM accounting.balances WHERE account = ?", [f"allocation:{project}"])
        return row


def _site(folder, worker):
    with Served(folder, worker=worker) as server, rowtide.connect(server.url, token=server.token) as db:
        db.execute(f"CREATE APPLICATION accounting; {SCHEDULER}")
        yield Site(server, db, server.token_for("m1_scheduler"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Shared by a file's tests, so each has a project of its own."""
    yield from _site(tmp_path_factory.mktemp("site"), worker=True)


@pytest.fixture(scope="module")
def stalled_site(tmp_path_factory):
    """It has no worker, so nothing is decided."""
    yield from _site(tmp_path_factory.mktemp("stalled"), worker=False)


@pytest.fixture
def project(request):
    return f"p{abs(hash(request.node.name))}"


@pytest.fixture
def command(tmp_path):
    """On the folder of `centre`."""
    return Rowtide(str(tmp_path / "books"))
