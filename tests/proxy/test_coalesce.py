import sys

import h11
import pytest
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from hypothesis import given
from hypothesis import strategies as st
from mitmproxy.proxy.layers.http import _http1

from anchorwatch.proxy import server
from anchorwatch.proxy.coalesce import JoiningReader, join_waiting_chunks


def read(reader, arrivals):
    """The bytes given out after each arrival, and how the body ended."""
    buffer, given_out = ReceiveBuffer(), []
    for arrival in arrivals:
        buffer += arrival
        given_out.append(b"")
        try:
            while (event := reader(buffer)) is not None:
                if isinstance(event, h11.EndOfMessage):
                    return given_out, "end", bytes(buffer)
                given_out[-1] += event.data
        except h11.ProtocolError:
            return given_out, "error", b""
    return given_out, "open", b""


@given(
    st.lists(st.binary(min_size=1, max_size=40), max_size=8),
    st.sampled_from([b"0\r\n\r\nnext", b"oops\r\n", b""]),
    st.integers(1, 200),
)
def test_the_same_bytes_leave_at_the_same_moments(chunks, ending, step):
    stream = b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks) + ending
    arrivals = [stream[at : at + step] for at in range(0, len(stream), step)]
    assert read(JoiningReader(), arrivals) == read(ChunkedReader(), arrivals)


@pytest.mark.parametrize("module", ["h11._readers", "mitmproxy.proxy.layers.http._http1"])
def test_a_renamed_private_name_only_turns_the_joining_off(module, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "anchorwatch.proxy.coalesce")
    monkeypatch.delattr(f"{module}.ChunkedReader")
    with caplog.at_level("INFO"):
        server._join_chunks_if_possible()
    assert "chunk by chunk" in caplog.text


def test_the_installed_mitmproxy_takes_the_joining_reader(monkeypatch):
    monkeypatch.setattr(_http1, "ChunkedReader", ChunkedReader)  # So that it is put back afterwards.
    join_waiting_chunks()
    assert _http1.ChunkedReader is JoiningReader
