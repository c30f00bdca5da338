"""The files that `service` writes, and `stop` beside a stand-in for the manager that reads them."""

import os
import plistlib
import shlex

import pytest

from support.cli import anchorwatch
from support.serving import serving

STOPS = {
    "systemd": "--user stop anchorwatch.service\n",
    "launchd": f"bootout gui/{os.getuid()}/org.anchorwatch.serve\n",
}


@pytest.fixture
def home(tmp_path):
    (tmp_path / "bin").mkdir()
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return {"HOME": str(tmp_path), "XDG_CONFIG_HOME": "", "PATH": path, "ANCHORWATCH_CONFIG": ""}


def managers(tmp_path, then=""):
    """Gives the file in which they note what they were asked."""
    asked = tmp_path / "asked"
    asked.touch()
    for name in ("systemctl", "launchctl"):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(asked))}\n{then}\n')
        (tmp_path / "bin" / name).chmod(0o755)
    return asked


def job(env, **more):
    return plistlib.loads(anchorwatch("service", "--manager", "launchd", env=env, **more).stdout.encode())


def test_the_service_reads_the_file_that_the_variable_names(tmp_path, home):
    (tmp_path / "mine.toml").write_text('webhook = "http://127.0.0.1:9/hook"\n')
    env = home | {"ANCHORWATCH_CONFIG": "mine.toml"}
    assert f"--config {tmp_path / 'mine.toml'}" in " ".join(job(env, cwd=tmp_path)["ProgramArguments"])
    unit = anchorwatch("service", "--manager", "systemd", env=env, cwd=tmp_path).stdout
    assert f'"--config" "{tmp_path / "mine.toml"}"' in unit
    assert "--config" not in job(home)["ProgramArguments"]


def test_variables_that_the_service_will_lack_are_named(home):
    done = anchorwatch("service", env=home | {"ANCHORWATCH_WEBHOOK": "http://127.0.0.1:9/secret"})
    assert "ANCHORWATCH_WEBHOOK" in done.stderr
    assert "/secret" not in done.stdout + done.stderr


def test_the_manager_neither_throttles_the_proxy_nor_kills_its_relay(home):
    assert (job(home).get("ProcessType"), job(home).get("AbandonProcessGroup")) == ("Interactive", True)
    assert "\nKillMode=process\n" in anchorwatch("service", "--manager", "systemd", env=home).stdout


@pytest.mark.parametrize("manager", STOPS)
def test_stop_asks_the_manager_only_for_its_own_folder(tmp_path, home, manager):
    asked, folder = managers(tmp_path), tmp_path / 'my "100%" $data'
    anchorwatch("service", "--manager", manager, "--install", "--data-dir", folder, env=home)
    assert anchorwatch("stop", "--data-dir", tmp_path / "other", env=home).returncode == 0
    assert asked.read_text() == ""
    assert anchorwatch("stop", "--data-dir", folder, env=home).returncode == 0
    assert asked.read_text() == STOPS[manager]


@pytest.mark.slow
def test_a_manager_that_refuses_is_no_success_though_serve_stops(tmp_path, home):
    managers(tmp_path, then="echo Failed to connect to bus >&2; exit 1")
    anchorwatch("service", "--manager", "systemd", "--install", "--data-dir", tmp_path / "data", env=home)
    with serving(tmp_path / "data") as serve:
        done = anchorwatch("stop", "--data-dir", serve.data_dir, env=home)
        assert serve.process.wait(10) == 0
    assert (done.returncode, "may start again (Failed to connect to bus)" in done.stderr) == (2, True)
