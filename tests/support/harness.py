"""Real harnesses from npm and PyPI, and a network namespace with only loopback to run them in.

Harnesses call their makers' hosts whatever they are told, so they never run outside the namespace. Its loopback is
its own: the scripted model, the receiver and anchorwatch must all be started by the scenario.
"""

import fcntl
import functools
import json
import os
import pickle
import runpy
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / ".cache"
# .ci/run puts programs here that must not replace the machine's own.
TOOLS = CACHE / "tools" / "bin"
# This release takes a messaging library from a git host. With the registry's build of it, no install script is needed.
_NPM_OVERRIDES = {("openclaw", "2026.2.9"): {"libsignal": "6.0.0"}}


def unavailable(reason: str) -> NoReturn:
    """Skip the test, except in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def node_path(at_least: tuple[int, ...] = (18,)) -> str:
    """A PATH whose `node` is new enough: the usual one when that will do."""
    for path in (os.environ["PATH"], f"{TOOLS}{os.pathsep}{os.environ['PATH']}"):
        if (node := shutil.which("node", path=path)) and shutil.which("npm", path=path):
            version = subprocess.run([node, "-p", "process.versions.node"], capture_output=True, text=True, check=True)
            if tuple(map(int, version.stdout.split("."))) >= at_least:
                return path
    unavailable(f"needs npm and Node {'.'.join(map(str, at_least))} or newer")


def npm_install(package: str, version: str, path: str | None = None) -> Path:
    """Install one pinned package, once for all test processes, and return the folder of its programs."""
    environment = {**os.environ, "PATH": path or node_path()}
    folder = CACHE / "npm" / f"{package.lstrip('@').replace('/', '-')}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            command = ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", f"{package}@{version}"]
            if overrides := _NPM_OVERRIDES.get((package, version)):
                (folder / "package.json").write_text(json.dumps({"overrides": overrides}))
                command += ["--legacy-peer-deps", "--ignore-scripts"]
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
            if done.returncode:
                unavailable(f"npm could not install {package}@{version}: {done.stderr[-500:]}")
            (folder / "installed").touch()
    return folder / "node_modules" / ".bin"


def pip_install(package: str, version: str, *beside: str) -> Path:
    """The same for a harness from PyPI, in a virtual environment of its own."""
    folder = CACHE / "pip" / f"{package}-{version}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        install = [folder / "bin/python", "-m", "pip", "install", "-q", f"{package}=={version}", *beside]
        steps = [sys.executable, "-m", "venv", folder], install
        for command in () if (folder / "installed").exists() else steps:
            done = subprocess.run(command, capture_output=True, text=True, timeout=900)
            if done.returncode:
                unavailable(f"pip could not install {package} {version}: {done.stderr[-500:]}")
        (folder / "installed").touch()
    return folder / "bin"


def bare_environment(home: Path, path: str | None = None) -> dict[str, str]:
    """Nothing of the caller's but PATH: no key, no proxy, no settings."""
    home.mkdir(parents=True, exist_ok=True)
    return {"PATH": path or os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "ANCHORWATCH_OFFLINE": "1"}


def isolated[**P, R](scenario: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a module-level function in a new process inside the namespace, and return its result.

    Arguments and result are pickled, so their classes cannot be defined in a test module. Whatever the scenario
    leaves running ends with it.
    """
    namespace = require_namespace()
    with tempfile.TemporaryDirectory(prefix="isolated-") as folder:
        call, result = Path(folder, "call"), Path(folder, "result")
        call.write_bytes(pickle.dumps((scenario.__code__.co_filename, scenario.__name__, args, kwargs)))
        environment = bare_environment(Path(folder, "home")) | {"PYTHONPATH": str(ROOT / "tests")}
        command = [*namespace, sys.executable, "-P", "-m", "support.harness", call, result]
        done = subprocess.run(command, env=environment, cwd=folder, stdin=subprocess.DEVNULL, timeout=300)
        if done.returncode:
            pytest.fail(f"{scenario.__name__} exited with {done.returncode}: see the captured stderr", pytrace=False)
        return pickle.loads(result.read_bytes())


def require_namespace() -> list[str]:
    return _namespace_command() or unavailable("needs Linux namespaces, unshare (util-linux) and ip (iproute2)")


@functools.cache
def _namespace_command() -> list[str] | None:
    ip = shutil.which("ip", path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    if not ip or not shutil.which("unshare"):
        return None
    # The shell stays as process 1 of a PID namespace: it reaps orphans, and its exit ends every other process.
    shell = ["sh", "-c", '"$0" link set lo up && "$@"; exit $?', ip]
    for network in ("-n", "-rn"):
        command = ["unshare", network, "--pid", "--kill-child", "--mount-proc", *shell]
        if subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    return None


def _run_scenario(call: Path, result: Path) -> None:
    routable = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routable, f"the namespace has a way out: {socket.if_nameindex()}"
    file, name, args, kwargs = pickle.loads(call.read_bytes())
    result.write_bytes(pickle.dumps(runpy.run_path(file)[name](*args, **kwargs)))


if __name__ == "__main__":
    _run_scenario(*map(Path, sys.argv[1:]))
