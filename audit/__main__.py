"""The auditor's process, as the supervisor starts it."""

import faulthandler
import logging
import signal
import sys
import traceback

from ..core.processes.child import start_child

log = logging.getLogger("anchorwatch.auditor")


def _log_crash(kind: type[BaseException], error: BaseException, _: object) -> None:
    """Only the place, since the message may quote a body that still has its credentials."""
    log.critical("stopped by a %s:\n%s", kind.__name__, "".join(traceback.format_tb(error.__traceback__)))


def main() -> None:
    child = start_child()
    sys.excepthook = _log_crash
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # Says where a stalled auditor was, before the signal ends it.
    # httpx does without its command line if that cannot be imported, which saves 8 MB.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    from .service import Service

    Service(child).run()


if __name__ == "__main__":
    main()
