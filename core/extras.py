"""Optional dependencies, which a checkout installs when a command first needs them."""

import os
import subprocess
import sys
from importlib import invalidate_caches
from importlib.util import find_spec
from typing import Literal

from .errors import UserError

_MODULES = {"research": ("scipy", "pyarrow", "matplotlib"), "postgres": ("psycopg",)}
_SETUP = "ANCHORWATCH_SETUP_SCRIPT"


def require(extra: Literal["research", "postgres"]) -> None:
    """`scripts/anchorwatch` names its set-up script in the environment. Any other install is the user's to change."""
    if all(map(find_spec, _MODULES[extra])):
        return
    if script := os.environ.get(_SETUP):
        subprocess.run([script, extra], stdout=sys.stderr, check=False)
        invalidate_caches()
    if not all(map(find_spec, _MODULES[extra])):
        raise UserError(f"this needs the {extra} extra. In anchorwatch's source folder, run: pip install '.[{extra}]'")
