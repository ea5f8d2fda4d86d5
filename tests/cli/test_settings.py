"""Settings mean the same to the command and to `connect`."""

from datetime import timedelta

import pytest

import rowtide
from rowtide.settings import Limits, Settings


def test_a_token_comes_from_one_place(tmp_path, monkeypatch):
    def token(**given):
        return Settings.load(**given).token.get_secret_value()

    (file := tmp_path / "token").write_bytes(b"\xef\xbb\xbffiled\r\n")
    monkeypatch.setenv("ROWTIDE_TOKEN_FILE", str(file))
    assert token() == "filed"
    monkeypatch.setenv("ROWTIDE_TOKEN", "exported")
    assert (token(token="given"), token(token_file=file)) == ("given", "filed")
    with pytest.raises(rowtide.SettingsError, match="both set"):
        token()


@pytest.mark.parametrize("timeout", [90, "90", "90s", "1.5 minutes", timedelta(seconds=90)])
def test_a_wait_is_seconds_or_a_length_of_time(timeout):
    assert Settings.load(timeout=timeout).timeout == 90


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"tokn": "x"}, "no setting tokn. Did you mean token"),
        ({"timeout": "nan"}, "Setting timeout: 'nan' is not a length of time"),
        ({"timeout": float("inf")}, "Setting timeout"),
        ({"url": ""}, "Setting url: it is empty"),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(rowtide.SettingsError, match=message):
        rowtide.connect(**given)


def test_a_size_with_two_readings_is_refused_by_its_variable(monkeypatch):
    monkeypatch.setenv("ROWTIDE_MAX_BODY_SIZE", "1G")
    with pytest.raises(rowtide.SettingsError, match="ROWTIDE_MAX_BODY_SIZE: '1G' could be 1GB or 1GiB"):
        Limits.load()
