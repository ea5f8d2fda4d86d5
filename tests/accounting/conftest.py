import pytest

import rowtide.aio
from rowtide_agents.accounting import plugins
from rowtide_agents.accounting.centre import Centre


@pytest.fixture
async def centre(tmp_path):
    """On the folder `tmp_path / "books"`, with no worker."""
    async with rowtide.aio.connect(tmp_path / "books") as db:
        await (installed := Centre(db)).install()
        yield installed
    plugins.stop_all()
