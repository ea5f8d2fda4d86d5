import shutil
import sys

import pytest

from rowtide_agents.data.catalog.work import pages
from tests.data.rig import Rig


@pytest.fixture(scope="session")
def empty_catalog(tmp_path_factory):
    """To copy it is quicker than to migrate another."""
    Rig(folder := tmp_path_factory.mktemp("catalog")).catalog.close()
    return folder / "catalog.sqlite"


@pytest.fixture
def rig(request, tmp_path, empty_catalog):
    """With the scope `s`. Its catalog is in SQLite, unless the test is marked `on_both_catalogs`."""
    url = None
    if getattr(request, "param", None) == "postgres":
        server = request.getfixturevalue("postgres")
        url = server.url(name := server.new_database())
    else:
        shutil.copy(empty_catalog, tmp_path)
    rig = Rig(tmp_path, url)
    rig.add_scope("s", readers=["public"])
    yield rig
    rig.catalog.close()
    if url:
        server.drop_database(name)


@pytest.fixture
def small_pages(monkeypatch):
    """Three files are worked on, and three rows listed, at a time."""
    for name, module in list(sys.modules.items()):
        for constant in ("PAGE", "PAGE_ROWS"):
            if name.startswith("rowtide_agents.data.") and hasattr(module, constant):
                monkeypatch.setattr(module, constant, 3)
    monkeypatch.setattr(pages, "__defaults__", (3,))
    monkeypatch.setattr("rowtide_agents.data.agents.judge._RULES_AT_ONCE", 3)
    monkeypatch.setattr("rowtide_agents.data.catalog.work._ROWS_IN_AN_ENTRY", 7)
