import pytest

from tests.data.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """With the scope `s`."""
    rig = Rig(tmp_path)
    rig.add_scope("s", readers=["public"])
    yield rig
    rig.catalog.close()
