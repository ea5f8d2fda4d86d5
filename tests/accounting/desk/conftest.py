import pytest

from tests.accounting.desk.desk import Desk
from tests.serving import Served


@pytest.fixture
def desk(tmp_path):
    """On a folder with no worker."""
    return Desk(tmp_path / "books")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("served") / "books", worker=True) as server:
        yield server
