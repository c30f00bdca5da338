"""A client of the OpenClaw gateway's WebSocket protocol. `openclaw gateway call` would start Node for each call."""

import base64
import hashlib
import json
import select
import socket
import time
from typing import Any
from uuid import uuid4

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from wsproto import ConnectionType, WSConnection
from wsproto.events import Ping, Request, TextMessage

from ...demo.loopback import HOST
from ..stage import Process, SkipError, Stage

type Frame = dict[str, Any]

_PROTOCOLS = {"minProtocol": 3, "maxProtocol": 99}
"""The few calls that we make have outlasted a change of protocol, and a new release is what people rehearse."""
_CLIENT = {"id": "cli", "mode": "cli", "version": "1", "platform": "anchorwatch"}
_ROLE, _SCOPE = "operator", "operator.admin"
_RETRY_SECONDS = 0.5


class Gateway:
    """Waits until the process listens and lets us in. Raises `SkipError` if it ends, hangs or refuses."""

    def __init__(self, stage: Stage, process: Process, port: int, token: str) -> None:
        self._stage, self.process, self._port, self._token = stage, process, port, token
        self._device = Ed25519PrivateKey.generate()
        self.hello: Frame = {}
        self._frames: list[Frame] = []
        stage.wait_for(self._connect, process)

    def call(self, method: str, **params: object) -> Frame:
        if not self._receive():
            # It drops a client that leaves its pings unanswered, as we do while the user's own line runs.
            self.close()
            self._stage.wait_for(self._connect, self.process)
        self._frames.clear()
        answer = self._ask(method, params)
        if not answer:
            raise self._hung_up()
        if not answer.get("ok"):
            raise SkipError(f"OpenClaw refused {method}: {answer.get('error', {}).get('message')}")
        return answer.get("payload") or {}

    def events(self, name: str) -> list[Frame]:
        """Those of this name since the last call began."""
        if not self._receive():
            raise self._hung_up()
        return [frame.get("payload") or {} for frame in self._frames if frame.get("event") == name]

    def close(self) -> None:
        self._socket.close()

    def _hung_up(self) -> SkipError:
        return SkipError(f"OpenClaw's gateway hung up, and said: {self.process.last_words()}")

    def _connect(self) -> bool:
        try:
            self._socket = socket.create_connection((HOST, self._port))
        except OSError:
            return False
        self._protocol = WSConnection(ConnectionType.CLIENT)
        self._frames.clear()
        self._text = ""
        self._socket.sendall(self._protocol.send(Request(host=f"{HOST}:{self._port}", target="/")))
        self._stage.wait_for(lambda: not self._receive() or self._frames, self.process)
        answer = self._ask("connect", self._introduction(self._frames[0]["payload"])) if self._frames else {}
        if answer.get("ok"):
            self.hello = answer["payload"]
            return True
        self.close()
        # While it starts, it hangs up or says that it is unavailable.
        error = answer.get("error")
        if error and error.get("code") != "UNAVAILABLE":
            raise SkipError(f"OpenClaw's gateway refused the connection: {error.get('message')}")
        time.sleep(_RETRY_SECONDS)
        return False

    def _introduction(self, challenge: Frame) -> Frame:
        """The gateway pairs with a new device unasked, if it is on loopback and has the token."""
        public = self._device.public_key().public_bytes_raw()
        name, nonce, now = hashlib.sha256(public).hexdigest(), challenge["nonce"], challenge["ts"]
        claim = f"v2|{name}|{_CLIENT['id']}|{_CLIENT['mode']}|{_ROLE}|{_SCOPE}|{now}|{self._token}|{nonce}"
        signature = _base64(self._device.sign(claim.encode()))
        device = {"id": name, "publicKey": _base64(public), "signature": signature, "signedAt": now, "nonce": nonce}
        return _PROTOCOLS | {
            "client": _CLIENT,
            "role": _ROLE,
            "scopes": [_SCOPE],
            "auth": {"token": self._token},
            "device": device,
        }

    def _ask(self, method: str, params: Frame) -> Frame:
        """The answer is empty if the gateway hung up."""
        number = uuid4().hex
        request = {"type": "req", "id": number, "method": method, "params": params}

        def answer() -> Frame:
            return next((frame for frame in self._frames if frame.get("id") == number), {})

        try:
            self._socket.sendall(self._protocol.send(TextMessage(json.dumps(request))))
        except OSError:
            return {}
        self._stage.wait_for(lambda: not self._receive() or answer(), self.process)
        return answer()

    def _receive(self) -> bool:
        """Takes in what has arrived, without waiting. False once the gateway has hung up."""
        try:
            while select.select([self._socket], [], [], 0)[0]:
                data = self._socket.recv(1 << 16)
                if not data:
                    return False
                self._protocol.receive_data(data)
                self._take_frames()
        except OSError:
            return False
        return True

    def _take_frames(self) -> None:
        for event in self._protocol.events():
            if isinstance(event, Ping):
                self._socket.sendall(self._protocol.send(event.response()))
            elif isinstance(event, TextMessage):
                self._text += event.data
                if event.message_finished:
                    self._frames.append(json.loads(self._text))
                    self._text = ""


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
