import pytest

from tests.accounting.logs.helpers import read_path


@pytest.fixture
def write(tmp_path):
    def write(content, name="jobs.log"):
        (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, **settings: read_path(write(content), **settings)
