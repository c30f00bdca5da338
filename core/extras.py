"""Optional dependencies, which a checkout installs when a command first needs them."""

import os
import shlex
import subprocess
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from typing import Literal

from .errors import UserError

_MODULES = {"research": ("scipy", "pyarrow", "matplotlib"), "postgres": ("psycopg",)}
_SETUP = "ANCHORWATCH_SETUP_SCRIPT"

type Extra = Literal["research", "postgres"]


def is_installed(extra: Extra) -> bool:
    invalidate_caches()  # It may have been installed while this process ran.
    return all(map(find_spec, _MODULES[extra]))


def how_to_install(extra: Extra) -> str:
    if script := os.environ.get(_SETUP):
        return f"Run: {shlex.quote(script)} {extra}"
    return _with_pip(extra)


def _with_pip(extra: Extra) -> str:
    return f"In anchorwatch's source folder, run: pip install '.[{extra}]'"


def require(extra: Extra) -> None:
    """`scripts/anchorwatch` names its set-up script in the environment. Any other install is the user's to change."""
    if is_installed(extra):
        return
    if script := os.environ.get(_SETUP):
        subprocess.run([script, extra], stdout=sys.stderr, check=False)
    if not is_installed(extra):
        raise UserError(f"this needs the {extra} extra. {_with_pip(extra)}")
