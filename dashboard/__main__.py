"""The dashboard's process. `serve` starts it."""

import socket
import threading

from ..core.processes.child import start_child
from .app import create_app
from .server import server_for


def main() -> None:
    child = start_child()
    host, port = child.settings.listen, child.settings.dashboard_port
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        child.fail(f"the dashboard cannot listen on port {port}: {error.strerror}. Choose another --dashboard-port.")
    # Or a body may wait for its headers to be acknowledged. asyncio sets this only on sockets that it makes.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    app = create_app(child.settings)
    server = server_for(app)
    # In a thread, so that uvicorn leaves the signals to `child`.
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    child.ready()
    while thread.is_alive() and not child.stopping.wait(0.5):
        app.state.backend.settings = child.settings
    server.should_exit = True
    thread.join(3)


main()
