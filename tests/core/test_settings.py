import pytest

from anchorwatch.core.errors import UserError
from anchorwatch.core.settings import Settings, load_settings

FILE = 'port = 1\ndashboard-port = 2\nlisten = "::1"\n\n[[anchor]]\nname = "小雯"\nfile = \'SOUL.md\'\n'


def test_a_flag_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (tmp_path / "c.toml").write_text(FILE)
    monkeypatch.setenv("ANCHORWATCH_PORT", "10")
    monkeypatch.setenv("ANCHORWATCH_DASHBOARD_PORT", "20")
    monkeypatch.setenv("ANCHORWATCH_AUDIT_HOST", "a.example.org, https://B.example.org:8443/v1")
    found = load_settings(tmp_path / "c.toml", port=0, dashboard_port=None)
    assert (found.port, found.dashboard_port, found.listen) == (0, 20, "::1")
    assert found.audit_host == ["a.example.org", "b.example.org"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-16-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    mark = "\ufeff" if encoding.endswith(("-be", "-le")) else ""  # Editors write it; these two codecs do not.
    (tmp_path / "c.toml").write_bytes((mark + FILE.replace("\n", newline)).encode(encoding))
    (anchor,) = load_settings(tmp_path / "c.toml").anchor
    assert (anchor.name, anchor.file) == ("小雯", tmp_path / "SOUL.md")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prot = 1", "unknown setting prot .* Did you mean port"),
        ("cls = 1", "unknown setting cls"),
        ("port = 70000", "port = 70000 .* 65535"),
        ("port = ", "not valid TOML"),
        ('[[anchor]]\nname = "a"', r"anchor\[1\] .* exactly one of file, text and pattern"),
        ('[[anchor]]\nname = "a"\npattern = "("', "not a regular expression"),
        ('[[webhook]]\nurl = "hooks.example.org/hush"', r"^(?!.*hush).*webhook\[1\].url .* https://"),
        ('[[webhook]]\nurl = "http://a"\nsecret = "whsec_!"', "base64"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, said):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(UserError, match=said):
        load_settings(tmp_path / "c.toml")


@pytest.mark.parametrize(
    "text",
    [
        "port = " + "[" * 5000 + "]" * 5000,
        "port = " + "{a = " * 5000 + "1" + "}" * 5000,
        "[[port]]\n[port" + ".a" * 5000 + "]",
        "```toml\nport = " + "[" * 5000 + "]" * 5000 + "\n```",
    ],
    ids=["lists", "tables", "dotted keys", "pasted"],
)
def test_a_file_that_is_nested_too_deep_is_named(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(UserError, match=r"c\.toml: it is nested deeper than the limit of 100"):
        load_settings(tmp_path / "c.toml")


def test_settings_reach_another_process_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setenv("ANCHORWATCH_JUDGE", '{"url": "http://127.0.0.1:9/v1", "model": "grader"}')
    (tmp_path / "c.toml").write_text(FILE)
    found = load_settings(tmp_path / "c.toml", webhook=["ntfy://yard"], reverse=["0=http://127.0.0.1:9"])
    assert (found.judge.model, found.webhook[0].format) == ("grader", "apprise")
    assert Settings.from_json(found.as_json()) == found
