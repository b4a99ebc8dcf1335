import pytest

from harness.redact import redacted, without_credentials


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("s3://key:hunter2hunter2@bucket/runs?region=eu", "s3://bucket/runs"),
        ("s3://key:hunter2/+hunter2@bucket/runs", "s3://bucket/runs"),
        ("postgresql+psycopg2://me:hunter2@hunter2@host:5432/db", "postgresql+psycopg2://host:5432/db"),
        ("http://me:hunter2?hunter2@host", "http://host"),
        ("abfs://box/runs?sv=1&sig=hunter2%2Fhunter2", "abfs://box/runs"),
        ("https://host/?access_token=hunter2hunter2&page=2", "https://host/"),
    ],
)
def test_credentials_in_a_uri_are_hidden(uri, shown):
    assert "hunter2" not in redacted(f"Could not reach '{uri}': refused")
    assert redacted(f"Could not reach {uri} today").endswith(" today")
    assert without_credentials(uri) == shown


def test_a_secret_is_hidden_away_from_its_uri_or_variable(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_abcdef")
    monkeypatch.setenv("SOME_URI", "http://me:open%20sesame@host")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "harmless")
    text = "hf_abcdef, open sesame, swordfish, harmless, http://host:5000/a, /data/me@work?.png"
    assert (
        redacted(text, "s3://me:swordfish@bucket") == "***, ***, ***, harmless, http://host:5000/a, /data/me@work?.png"
    )
    assert without_credentials("/data/me@work?") == "/data/me@work?"
