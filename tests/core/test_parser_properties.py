import gzip
import json
import zlib

import brotli
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.core.bodies import rawjson
from anchorwatch.core.bodies.codings import decompress, zstd
from anchorwatch.core.private import redact
from anchorwatch.core.settings import Settings
from anchorwatch.core.wire.streams import events
from anchorwatch.store.engine.database import Database
from support import parsers
from support.traffic import Audited

SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text(max_size=12)
VALUES = st.recursive(SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(max_size=5), v, max_size=3))
OBJECTS = st.dictionaries(st.text(max_size=5), VALUES, max_size=4)
HOSTILE = [None, True, -1, 10**30, 1e308, float("nan"), "", "\ud800", "\0", [], [[1]], {}, {"text": {"a": 1}}]
CODINGS = {"gzip": gzip.compress, "zstd": zstd.compress, "br": brotli.compress, "deflate": zlib.compress}


@st.composite
def damaged(draw):
    data = draw(st.sampled_from(parsers.SAMPLES))
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=4)) + data[start + draw(st.sampled_from([0, 1, 9, len(data)])) :]


def variants(value):
    """The value with each of its parts in turn replaced by each hostile one."""
    yield from HOSTILE
    if isinstance(value, dict):
        yield from (value | {key: other} for key, child in value.items() for other in variants(child))
    elif isinstance(value, list):
        yield from ([*value[:at], other, *value[at + 1 :]] for at, x in enumerate(value) for other in variants(x))


@pytest.mark.parametrize("target", parsers.TARGETS)
@given(data=damaged() | st.binary())
@example(data=b'{"api_key": 1e999}')
def test_any_bytes_are_read_or_refused(target, data):
    parsers.TARGETS[target](data)


@pytest.mark.parametrize("sample", [s for s in parsers.SAMPLES if s.startswith(b"{")], ids=lambda s: str(len(s)))
@pytest.mark.slow
def test_a_wrong_value_in_any_field_costs_one_exchange_at_most(sample):
    found = []
    for number, value in enumerate(variants(json.loads(sample))):
        data = json.dumps(value).encode()
        for target in (parsers.request, parsers.reply, parsers.scrub):
            target(data)
        for event in parsers.capture(data)[:2]:
            event.id = f"{number}"
            found.append(event)
    with Database.in_memory() as database:
        # A stride that shares no factor with the number of hostile values meets each of them.
        chosen = [event for event in found if int(event.id) % 4 == 0]
        Auditor(database, Settings()).handle(chosen)
        counts = Audited(database).counts
    assert counts["recorded"] + counts["unparsed"] + counts["other"] == len(chosen) // 2


@pytest.mark.parametrize("coding", CODINGS)
@given(value=OBJECTS)
@pytest.mark.slow
def test_a_coding_comes_off(coding, value):
    body = json.dumps(value).encode()
    assert decompress(CODINGS[coding](body), coding) == body


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
@given(frames=st.lists(st.binary(min_size=1), min_size=2, max_size=5), cut=st.integers(1, 8))
def test_undeclared_frames_join_and_a_cut_one_leaves_a_prefix(coding, frames, cut):
    packed, plain = b"".join(map(CODINGS[coding], frames)), b"".join(frames)
    assert decompress(packed) == plain
    assert plain.startswith(decompress(packed[:-cut]))


@given(value=OBJECTS, indent=st.sampled_from([None, 1]), escaped=st.booleans())
def test_raw_fields_agree_with_the_standard_parser(value, indent, escaped):
    body = json.dumps(value, indent=indent, ensure_ascii=escaped).encode()
    assert {name: rawjson.loads(raw) for name, raw in rawjson.fields(body).items()} == value


@given(sent=st.lists(OBJECTS, max_size=5), end=st.sampled_from(["\n", "\r\n", "\r"]), cut=st.integers(0, 200))
def test_events_come_back_and_a_cut_stream_gives_the_first_of_them(sent, end, cut):
    stream = "".join(f": ping{end}{end}data: {json.dumps(event)}{end}{end}" for event in sent).encode()
    assert list(events(stream)) == list(events(end.join(map(json.dumps, sent)).encode())) == sent
    early = list(events(stream[:cut]))
    assert early == sent[: len(early)]


@given(messages=st.lists(VALUES, max_size=3), path=st.lists(st.sampled_from(["a", "tools"]), max_size=3))
def test_scrubbing_takes_the_credential_and_leaves_the_conversation(messages, path):
    holder = {"api_key": "hunter2-hunter2"}
    for name in path:
        holder = {name: [holder]}
    scrubbed = redact.scrub_body(json.dumps({"messages": messages} | holder).encode())
    assert b"hunter2" not in scrubbed
    assert json.dumps(messages).encode() in scrubbed


@given(texts=st.lists(st.text(), min_size=1, max_size=4), gap=st.sampled_from(["\n", "\r\n", ""]), packed=st.booleans())
def test_a_capture_gives_back_each_body_in_order(texts, gap, packed):
    bodies = [{"model": "m", "messages": [{"role": "user", "content": text}]} for text in texts]
    data = gap.join(map(json.dumps, bodies)).encode()
    found = parsers.capture(gzip.compress(data) if packed else data)
    assert [json.loads(event.body) for event in found[::2]] == bodies
