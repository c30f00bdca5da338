"""The image's command and health check, read from the Dockerfile and run without a container engine."""

import json
import os
import re
import shutil
import ssl
import subprocess
import sys
import tomllib
from pathlib import Path

import httpx
import pytest

from anchorwatch.demo.model.server import ScriptedModel
from support.harness import ROOT, TOOLS, bare_environment, isolated, unavailable
from support.serving import eventually

# The image's own address, as a published port reaches it: not 127.0.0.1, where a server on loopback would answer too.
ADDRESS = "127.0.0.2"


def instruction(name: str) -> str:
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)[-1]


def start_twice(data: Path):
    """Runs inside the namespace, where listening on every address exposes nothing."""
    command = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
    health_check = json.loads(instruction("HEALTHCHECK").partition("CMD")[2])
    environment = bare_environment(data.parent / "home", str(Path(sys.executable).parent))

    def is_healthy():
        return subprocess.run(health_check, env=environment, capture_output=True).returncode == 0

    starts = []
    with ScriptedModel() as model:
        environment |= {
            "ANCHORWATCH_DATA_DIR": str(data),
            "ANCHORWATCH_AUDIT_HOST": model.host,
            "ANCHORWATCH_UPSTREAM_CA": str(model.ca_file),
        }
        for _ in range(2):
            assert not is_healthy()
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as serve:
                try:
                    eventually(lambda: (data / "serve.json").exists(), "serve to start")
                    eventually(is_healthy, "the health check to pass")
                    seen = use_as_documented(data, model)
                finally:
                    serve.terminate()
                starts.append(seen | {"log": serve.communicate()[0].decode(), "exit": serve.returncode})
    return starts


def use_as_documented(data: Path, model: ScriptedModel):
    ca, password, token = (
        (data / name).read_text().strip() for name in ("ca.pem", "proxy-password", "dashboard-token")
    )

    def call_model(login):
        trust = ssl.create_default_context(cadata=ca)
        try:
            return httpx.post(
                f"{model.url}/v1/messages", proxy=f"http://{login}{ADDRESS}:8788", verify=trust
            ).status_code
        except httpx.ProxyError as refusal:
            return int(str(refusal).split()[0])

    def ask_dashboard(headers):
        return httpx.get(f"http://{ADDRESS}:8789/api/v1/sessions", headers=headers).status_code

    return {
        "kept": (ca, password, token),
        "proxy": [call_model(login) for login in ("", "anchorwatch:wrong@", f"anchorwatch:{password}@")],
        "dashboard": [ask_dashboard(headers) for headers in ({}, {"Authorization": f"Bearer {token}"})],
    }


@pytest.mark.external
def test_the_command_makes_its_secrets_once_and_asks_for_them(tmp_path):
    first, second = isolated(start_twice, tmp_path / "data")

    assert first["kept"] == second["kept"]
    for start in (first, second):
        assert (start["proxy"], start["dashboard"], start["exit"]) == ([407, 407, 200], [401, 200], 0)
        assert not any(secret in start["log"] for secret in start["kept"][1:])


def test_the_image_is_not_root_and_is_given_every_package():
    assert instruction("USER").partition(":")[0] not in ("0", "root")
    folders = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"].values()
    assert {f"!{folder}" for folder in folders} <= set((ROOT / ".dockerignore").read_text().splitlines())


@pytest.mark.external
def test_compose_keeps_the_data_and_publishes_on_loopback_only(tmp_path):
    compose = shutil.which("docker-compose", path=f"{TOOLS}{os.pathsep}{os.environ['PATH']}")
    command = [compose or unavailable("needs docker-compose"), "config", "--format", "json"]
    done = subprocess.run(command, cwd=ROOT, env=bare_environment(tmp_path), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr

    service = json.loads(done.stdout)["services"]["anchorwatch"]
    exposed = map(int, instruction("EXPOSE").split())
    assert [(port["host_ip"], port["target"]) for port in service["ports"]] == [("127.0.0.1", port) for port in exposed]
    [volume] = service["volumes"]
    assert (volume["type"], f"ANCHORWATCH_DATA_DIR={volume['target']}") == ("volume", instruction("ENV"))
