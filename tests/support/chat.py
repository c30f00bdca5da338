"""Stand-ins for Slack and Discord on loopback, which refuse what the real services document that they refuse."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer


def units(text):
    return len(text.encode("utf-16-le")) // 2


def slack_accepts(body):
    limits, blocks = {"header": 150, "section": 3000}, body.get("blocks", [])
    return (
        0 < units(body.get("text", "")) <= 40_000
        and len(blocks) <= 50
        and all(0 < units(block["text"]["text"]) <= limits[block["type"]] for block in blocks)
        and all(block["text"]["type"] == "plain_text" for block in blocks if block["type"] == "header")
    )


def discord_accepts(body):
    limits, embeds = {"title": 256, "description": 4096}, body.get("embeds", [])
    sizes = [(units(embed.get(name, "")), limit) for embed in embeds for name, limit in limits.items()]
    return (
        bool(body.get("content") or embeds)
        and units(body.get("content", "")) <= 2000
        and len(embeds) <= 10
        and all(set(embed) <= {*limits, "url", "color"} for embed in embeds)
        and all(size <= limit for size, limit in sizes)
        and sum(size for size, _ in sizes) <= 6000
    )


class Clock:
    """The real time, plus what a test skips."""

    skipped = 0

    def __call__(self):
        return time.time() + self.skipped


class StandIn(HTTPServer):
    """Slack takes a message a second. Discord announces its rate in headers: here, two in ten seconds."""

    def __init__(self, format, clock):
        super().__init__(("127.0.0.1", 0), Handler)
        self.format, self.clock, self.url = format, clock, f"http://127.0.0.1:{self.server_port}/hook?thread_id=7"
        self.script, self.messages, self.codes, self.paths, self._times = [], [], [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, body):
        if self.script:
            return self.script.pop(0)
        now, (most, window) = self.clock(), {"slack": (1, 1), "discord": (2, 10), "json": (1, 0)}[self.format]
        self._times = [then for then in self._times if then > now - window]
        if len(self._times) >= most:
            return 429, {"Retry-After": window}
        if not {"slack": slack_accepts, "discord": discord_accepts, "json": bool}[self.format](body):
            return 400, {}
        self._times.append(now)
        self.messages.append(body)
        rate = {
            "X-RateLimit-Remaining": most - len(self._times),
            "X-RateLimit-Reset-After": self._times[0] + window - now,
        }
        return 200, rate if self.format == "discord" else {}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        code, headers = self.server.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.server.codes.append(code)
        self.server.paths.append(self.path)
        self.send_response(code)
        for name, value in (headers | {"Content-Length": 0}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass
