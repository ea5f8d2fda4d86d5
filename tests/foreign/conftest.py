import pytest

from tests.connectors.conftest import binlog_server, mariadb  # noqa: F401
from tests.connectors.databases import Database


@pytest.fixture
def database(request):
    """An empty one: in SQLite, unless the test says which."""
    return Database(request, getattr(request, "param", "sqlite"))
