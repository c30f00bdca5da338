"""A company's CA in the Keychain, with a script in the place of macOS's `security`."""

import os
import platform
from pathlib import Path

import pytest

from anchorwatch.core.network.trust import certificates, system_roots
from anchorwatch.core.processes.datadir import DataDir
from anchorwatch.core.settings import Settings
from anchorwatch.demo.loopback import throwaway_tls
from anchorwatch.proxy.authority import ensure_authority, upstream_roots
from anchorwatch.runtime.environment import harness_environment
from anchorwatch.runtime.instance import Instance

SECURITY = """#!/bin/sh
cd "$(dirname "$0")"
[ "$1" = find-certificate ] && exec cat trusted.pem distrusted.pem
while [ "$1" != -c ]; do shift; done
exec cmp -s "$2" trusted.pem
"""


@pytest.fixture
def data(tmp_path, monkeypatch):
    for name in ("trusted.pem", "distrusted.pem"):
        throwaway_tls(tmp_path / name, "localhost")
    (tmp_path / "security").write_text(SECURITY)
    (tmp_path / "security").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    data = DataDir(tmp_path / "data").create()
    ensure_authority(data)
    return data


def test_the_proxy_trusts_what_the_keychain_does_and_no_more(tmp_path, data):
    assert certificates(upstream_roots(data, None)) == certificates(system_roots(), tmp_path / "trusted.pem")


def test_a_command_keeps_the_keychains_roots_for_tunnelled_hosts(tmp_path, data):
    variables = harness_environment(Instance.of(Settings(data_dir=data.root)), data, {})
    expected = certificates(system_roots(), tmp_path / "trusted.pem", data.ca_certificate)
    assert set(certificates(Path(variables["CURL_CA_BUNDLE"]))) == set(expected)


def test_a_keychain_that_cannot_be_read_leaves_the_other_roots(tmp_path, data):
    (tmp_path / "security").write_text("#!/bin/sh\nexit 1\n")
    assert upstream_roots(data, None) == system_roots()
