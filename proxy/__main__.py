"""The proxy's process, as the supervisor starts it."""

import asyncio

from ..core.errors import UserError
from ..core.processes.child import start_child


def main() -> None:
    child = start_child()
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
