"""The dashboard's process. `serve` starts it."""

from ..core.errors import UserError
from ..core.processes.child import start_child
from .server import running


def main() -> None:
    child = start_child()
    try:
        with running(child.settings) as tend:
            child.ready()
            while tend(child.settings) and not child.stopping.is_set():
                child.stopping.wait(0.5)
    except UserError as error:
        child.fail(str(error))


main()
