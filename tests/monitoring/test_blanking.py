import pytest

from rowtide_connectors.blanking import without_secrets


@pytest.mark.parametrize(
    ("text", "recorded"),
    [
        ("psql postgresql://ana:s3%40cret@db:5432/x", "psql postgresql://ana:***@db:5432/x"),
        ("redis://:pw@cache", "redis://:***@cache"),
        ("ROWTIDE_TOKEN=eyJhbGci.eyJzdWIi.c2ln-bmVk_ ok", "ROWTIDE_TOKEN=eyJhbGci.eyJzdWIi.*** ok"),
    ],
)
def test_a_secret_is_blanked(text, recorded):
    assert without_secrets(text) == recorded


@pytest.mark.parametrize("text", ["http://host:80/a@b", "http://host:80?to=a@b", "ssh://git@host:22/x"])
def test_other_text_is_kept(text):
    assert without_secrets(text) == text
