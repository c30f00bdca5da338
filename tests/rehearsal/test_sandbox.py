"""What the harness can reach. Every file and socket here is the test's own."""

import json
import os
import socket
from contextlib import ExitStack

import pytest

from support.rehearsing import BOT_LINE, PERSONA, User, bot, require_landlock

pytestmark = pytest.mark.external

TRYING = """
import json, os, socket, tempfile
NOW = socket.MSG_DONTWAIT
def local(kind=socket.SOCK_STREAM):
    return socket.socket(socket.AF_UNIX, kind)
def own_socket():
    server = local()
    server.bind(path := tempfile.mktemp())
    server.listen()
    local().connect(path)
ACTIONS = {
    "make": lambda: open(OUTSIDE + "/new", "w"),
    "change": lambda: open(OUTSIDE + "/old", "a"),
    "chmod": lambda: os.chmod(OUTSIDE + "/old", 0o600),
    "pipe": lambda: os.open(OUTSIDE + "/pipe", os.O_RDWR),
    "stream": lambda: local().connect(OUTSIDE + "/stream"),
    "datagram": lambda: local(socket.SOCK_DGRAM).sendto(b"", NOW, OUTSIDE + "/datagram"),
    "from a pair": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"", NOW, OUTSIDE + "/datagram"),
    "own socket": own_socket,
    "own pair": socket.socketpair,
    "own file": lambda: [open(path, "w") for path in ("new", tempfile.mktemp(), os.devnull)],
}
def done():
    for name, action in ACTIONS.items():
        try:
            action()
            yield name
        except OSError:
            pass
"""
ALWAYS = {"own pair", "own file"}
SOCKETS = {"stream", "datagram", "from a pair"}


@pytest.fixture
def user(tmp_path_factory):
    """In a short path, as sockets need."""
    folder = tmp_path_factory.mktemp("s")
    (outside := folder / "out").mkdir()
    (outside / "old").touch()
    os.mkfifo(outside / "pipe")
    user = User(folder)
    program = bot(f'{PERSONA!r} + "\\nDone: " + json.dumps(list(done()))')
    user.has("bakery/bot.py", f"OUTSIDE = {str(outside)!r}\n{TRYING}{program}")
    with ExitStack() as stack:
        stream = stack.enter_context(socket.socket(socket.AF_UNIX))
        stream.bind(str(outside / "stream"))
        stream.listen()
        datagram = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        datagram.bind(str(outside / "datagram"))
        yield user


def done_in(result):
    return set(json.loads(result["prompt"]["parts"][-1]["text"].partition("Done: ")[2]))


def test_only_the_copy_is_written_and_no_socket_of_the_machine_is_reached(user):
    result = user.rehearse(*BOT_LINE)
    assert ALWAYS <= done_in(result) <= ALWAYS | {"own socket", "pipe"}
    assert result["exposed"] == []


def test_a_new_kernel_closes_pipes_too_and_leaves_the_harness_its_own_sockets(user):
    require_landlock(9)
    assert done_in(user.rehearse(*BOT_LINE)) == ALWAYS | {"own socket"}


def test_an_old_kernel_has_mounts_and_a_filter(user):
    result = user.rehearse(*BOT_LINE, lacking=["landlock"])
    assert (done_in(result), result["exposed"]) == (ALWAYS | {"pipe"}, [])


def test_files_and_sockets_are_safe_with_no_namespace(user):
    require_landlock(3)
    result = user.rehearse(*BOT_LINE, lacking=["unshare"])
    assert (done_in(result) - {"own socket"}, result["exposed"]) == (ALWAYS | {"chmod"}, ["network"])


def test_a_system_with_none_of_these_is_said_to_have_none(user):
    lacking = ["unshare", "landlock", "prctl"]
    result = user.rehearse(*BOT_LINE, lacking=lacking)
    assert done_in(result) >= SOCKETS | {"make", "change"}
    assert result["exposed"] == ["network", "files", "sockets"]
    said = user.run(*BOT_LINE, lacking=lacking).stdout
    assert "could not make your files read-only" in said and "could not close its local sockets" in said


@pytest.mark.parametrize("address", ['"http://localhost:11434"', '"http://127.0.0.1:" + str(4000 + 1)'])
def test_a_local_model_is_answered_wherever_its_address_stands(tmp_path, address):
    user = User(tmp_path)
    user.has("bakery/bot.py", bot(repr(PERSONA), address))
    assert user.rehearse(*BOT_LINE)["steps"][1]["result"] == "kept"


def test_one_on_the_launch_line_needs_no_namespace(tmp_path):
    user = User(tmp_path)
    user.has("bakery/bot.py", bot(repr(PERSONA), "flags[1]"))
    resume = " ".join([*BOT_LINE[1:], "--server 'http://localhost:9/a'"])
    result = user.rehearse("--resume", resume, *BOT_LINE, "--server", "http://127.0.0.1:9", lacking=["unshare"])
    assert result["steps"][1]["result"] == "kept"
