"""`env`'s formats, read back by the real reader where it is installed."""

import io
import shutil
import subprocess
import sys

import pytest
from dotenv import dotenv_values

from anchorwatch.core.errors import UserError
from anchorwatch.demo.model.server import ScriptedModel
from anchorwatch.runtime.env_formats import render
from support.cli import anchorwatch
from support.serving import serving, spawn

AWKWARD = '/home/o\'brien/a ’b "c" $HOME `id` 100% \\ #é\\'


@pytest.mark.parametrize(
    ("style", "shell"), [("posix", ["sh", "-c"]), ("fish", ["fish", "-c"]), ("powershell", ["pwsh", "-Command"])]
)
def test_a_shell_reads_back_the_value(style, shell):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    script = render({"VALUE": AWKWARD}, style) + "\nprintenv VALUE"
    assert subprocess.check_output([*shell, script], text=True) == AWKWARD + "\n"


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ("fish", r"""set -gx A 'it\'s "5%" \\';"""),
        ("powershell", r"""$env:A = 'it''s "5%" \'"""),
        ("systemd", "[Service]\n" + r'''Environment="A=it's \"5%%\" \\"'''),
    ],
)
def test_each_format_has_its_own_escapes(style, text):
    assert render({"A": 'it\'s "5%" \\'}, style) == text


def test_dotenv_is_read_back_or_refused():
    values = {"A": "http://a:b%40@c:1", "B": "/o'brien/a b", "C": 'a #b "c" $d', "D": ""}
    assert dotenv_values(stream=io.StringIO(render(values, "dotenv"))) == values
    with pytest.raises(UserError, match="--format"):
        render({"A": AWKWARD}, "dotenv")


def test_an_unknown_format_is_refused(tmp_path):
    result = anchorwatch("env", "--format", "csh", "--data-dir", tmp_path)
    assert result.returncode == 2 and "fish" in result.stderr


@pytest.mark.slow
def test_env_prints_what_run_sets(tmp_path):
    with (
        ScriptedModel(tls=True) as model,
        serving(tmp_path, "--audit-host", "127.0.0.1", "--upstream-ca", model.ca_file) as serve,
    ):
        printed = dotenv_values(
            stream=io.StringIO(anchorwatch("env", "--format", "dotenv", "--data-dir", tmp_path).stdout)
        )
        given = spawn("run", "--data-dir", tmp_path, "--", "env").stdout.splitlines()
        assert printed["NODE_USE_ENV_PROXY"] == "1"
        assert {f"{name}={value}" for name, value in printed.items()} <= set(given)
        body = b'{"model": "m", "messages": [{"role": "user", "content": "Hello"}]}'
        agent = f"from urllib.request import urlopen; urlopen('{model.url}/v1/messages', {body}).read()"
        assert spawn("run", "--data-dir", tmp_path, "--", sys.executable, "-c", agent).returncode == 0
        assert serve.wait_until_idle(1)["recorded"] == 1
