"""A real nginx on loopback, which ends TLS in front of a dashboard."""

import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress

from mitmproxy.certs import CertStore

from support.harness import unavailable
from support.serving import eventually

_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate site.pem; ssl_certificate_key own-ca.pem;
        location / {{ proxy_pass {upstream}; {directives} }}
    }}
}}
"""


@contextmanager
def reserved_port():
    """Bound but not listening, so that the system gives it to nobody else and nginx can still take it."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def tls_proxy(folder, port, upstream, directives=""):
    """No browser trusts its certificate."""
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx") or unavailable("needs nginx")
    issued = CertStore.from_store(folder, "own", 2048).get_cert("localhost", [])
    (folder / "site.pem").write_bytes(issued.cert.to_pem())  # It shares the key of its CA.
    (folder / "nginx.conf").write_text(_CONFIG.format(port=port, upstream=upstream, directives=directives))

    def listens():
        assert process.poll() is None, "nginx has ended"
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(listens, "nginx to listen")
            yield
        finally:
            process.terminate()
