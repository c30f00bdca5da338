"""The proxy's process, as the supervisor starts it."""

import asyncio
import sys
from importlib.util import find_spec, module_from_spec

from ..core.errors import UserError
from ..core.processes.child import start_child


def _leave_out_unused_addons() -> None:
    """Their package would import all, with Flask and LDAP: 10 MB, and time in which a restarted proxy is deaf."""
    spec = find_spec("mitmproxy.addons")
    assert spec is not None
    sys.modules.setdefault(spec.name, module_from_spec(spec))


def main() -> None:
    child = start_child()
    _leave_out_unused_addons()
    # Imported late, so that a signal during the slow import already finds its handler.
    from ..core.wire import formats
    from .server import run_proxy

    try:
        formats()  # Now, so that no call waits while plug-ins are imported.
        asyncio.run(run_proxy(child))
    except UserError as error:
        child.fail(str(error))


if __name__ == "__main__":
    main()
