import traceback

import pytest

from rowtide.errors import SettingsError
from rowtide.log import open_log
from rowtide.log.kafka.settings import Address, parse_url

LOGIN = "tls=true&sasl_mechanism=PLAIN&username=ana"


def test_a_url_lists_brokers():
    addresses, _ = parse_url("kafka://one:9093,two,[::1]:19092/")
    assert addresses == [Address("one", 9093), Address("two", 9092), Address("::1", 19092)]


def test_the_url_overrides_the_environment(monkeypatch):
    monkeypatch.setenv("ROWTIDE_KAFKA_COMPRESSION", "gzip")
    monkeypatch.setenv("ROWTIDE_KAFKA_REPLICATION_FACTOR", "2")
    _, settings = parse_url("kafka://broker?compression=zstd")
    assert (settings.compression, settings.replication_factor) == ("zstd", 2)


def test_a_password_keeps_its_punctuation_and_stays_out_of_reprs():
    _, settings = parse_url(f"kafka://broker?{LOGIN}&password=hunter+2%26=")
    assert settings.security_options()["sasl_plain_password"] == "hunter+2&="
    assert "hunter" not in repr(settings)


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        ("", "has the form"),
        ("broker:port", "has the form"),
        ("broker:99999", "has the form"),
        ("broker,", "has the form"),
        ("broker/topic", "has the form"),
        ("broker?compresion=lz4", "Did you mean compression?"),
        ("broker?compression=brotli", "setting compression .* 'zstd'"),
        ("broker?replication_factor=0", "setting replication_factor"),
        ("broker?username=ana", "go together"),
        ("broker?tls_ca_file=/no/such/file", "setting tls_ca_file"),
        (f"broker?tls_ca_file={'x' * 300}", "too long"),
        (f"broker?tls=false&tls_ca_file={__file__}", "tls is false"),
        (f"broker?tls_key_file={__file__}", "need tls_cert_file"),
    ],
)
def test_a_bad_url_is_refused_by_name(rest, complaint):
    with pytest.raises(SettingsError, match=complaint):
        parse_url(f"kafka://{rest}")


@pytest.mark.parametrize(
    "rest",
    [
        "ana:hunter2@broker",
        "ana:hunter?2@broker",
        "broker?password=hunter2",
        "ana:1234?hunter2@broker",
        "broker?password:hunter2",
        "broker?password%3Dhunter2",
        "broker?password:hunter2==",
        f"broker?{LOGIN}&password=a&tls=b&hunter2=c",
        f"broker?{LOGIN}&password=a&hunter2",
        f"broker?{LOGIN}&pasword=hunter2",
        f"broker?{LOGIN}&password=hunter2&compression=brotli",
    ],
)
def test_no_error_shows_a_password(rest):
    with pytest.raises(SettingsError) as refusal:
        parse_url(f"kafka://{rest}")
    assert "hunter" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("url", ["kafka:broker:9092", "KAFKA:/broker?password=hunter2", "kafka//broker:9092"])
async def test_a_mistyped_url_is_not_taken_for_a_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SettingsError, match="kafka://host") as refusal:
        await open_log(url, timeout=5)
    assert "hunter" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


def test_a_password_goes_in_the_clear_only_when_that_is_asked_for():
    login = "kafka://broker?username=ana&password=p&sasl_mechanism="
    with pytest.raises(SettingsError, match="tls=true"):
        parse_url(f"{login}PLAIN")
    for rest in ("PLAIN&tls=false", "SCRAM-SHA-512"):
        assert parse_url(login + rest)[1].security_options()["security_protocol"] == "SASL_PLAINTEXT"


def test_a_misspelt_variable_is_refused(monkeypatch):
    monkeypatch.setenv("ROWTIDE_KAFKA_SERVICE_HOST", "set by Kubernetes")
    monkeypatch.setenv("ROWTIDE_KAFKA_PASWORD", "hunter2")
    with pytest.raises(SettingsError, match="Did you mean ROWTIDE_KAFKA_PASSWORD"):
        parse_url("kafka://broker")


@pytest.mark.parametrize("setting", ["tls_ca_file", "tls_cert_file"])
def test_a_file_that_is_no_certificate_is_named(setting):
    _, settings = parse_url(f"kafka://broker?{setting}={__file__}")
    with pytest.raises(SettingsError, match=setting):
        settings.security_options()
