"""The tests of degenerate input assert no time: they hang if the work stops being linear."""

import gzip
import json

import brotli
import pytest
from msgspec.structs import replace

from anchorwatch.audit.pipeline import Auditor
from anchorwatch.captures.files import Reading, read_capture
from anchorwatch.core import limits
from anchorwatch.core.bodies import rawjson
from anchorwatch.core.bodies.codings import zstd
from anchorwatch.core.errors import UserError
from anchorwatch.core.private.redact import mask_keys
from anchorwatch.core.settings import Settings
from anchorwatch.detectors.token_leak import find_use
from anchorwatch.store.evidence import exchanges
from support import parsers
from support.traffic import WREN, Audited, Chat, as_har, audit, claude_code, exchange

ASKED = {"model": "m", "messages": [{"role": "user", "content": "Hello?"}]}


def nested(depth):
    return b"[" * depth + b"1" + b"]" * depth


def with_field(value):
    return json.dumps(ASKED).encode()[:-1] + b', "extra": %b}' % value


def megabyte(unit):
    return unit * (limits.MB // len(unit))


def reason(database, events):
    """Why the exchange was set aside, given that it was counted once and that the calls after it were audited."""
    auditor = Auditor(database, Settings())
    auditor.handle(events + Chat(claude_code(WREN), session="next").say().say(system=claude_code()).events)
    found = Audited(database)
    assert (found.counts["unparsed"], found.counts["recorded"], found.alerts) == (1, 2, [("anchor_lost", 2)])
    with database.read() as connection:
        return exchanges.unparsed_reasons(connection, [events[0].id])[events[0].id]


PAST = {
    "body": (lambda: bytes(limits.BODY + 1), "64 MB"),
    "gzip": (lambda: gzip.compress(bytes(limits.MB)) * 4096, "128 MB"),
    "zstd": (lambda: zstd.compress(bytes(limits.MB)) * 4096, "128 MB"),
    "br": (lambda: brotli.compress(bytes(limits.DECOMPRESSED + 1), quality=1), "128 MB"),
    "depth": (lambda: with_field(nested(limits.JSON_DEPTH + 1)), "limit of 200"),
    "values": (lambda: with_field(b"[%b0]" % (b"[]," * (limits.JSON_VALUES // 2))), "limit of 1,000,000"),
    "stack": (lambda: with_field(nested(100_000)), "limit of 200"),
}


@pytest.mark.slow
@pytest.mark.parametrize("side", ["request", "reply"])
@pytest.mark.parametrize("case", PAST)
def test_past_a_limit_either_side_is_counted_as_not_audited(database, case, side):
    make, named = PAST[case]
    assert named in reason(database, exchange(make()) if side == "request" else exchange(ASKED, make()))


def test_an_event_past_the_limit_is_counted(database):
    assert "32 MB" in reason(database, exchange(ASKED, b'data: {"a": "%b"}\n\n' % (b"a" * limits.EVENT)))


def test_a_reply_that_the_proxy_let_go_stays_counted_after_a_reanalysis(database):
    request, response = exchange(ASKED)
    assert "64 MB" in reason(database, [request, replace(response, problem=limits.PAST_BODY)])
    Auditor(database, Settings()).reanalyze()
    assert Audited(database).counts["unparsed"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(("count", "limit"), [(50_000, "50,000 items"), (1_000_000, "1,000,000")])
def test_too_many_messages_are_set_aside(database, count, limit):
    body = b'{"messages": [%b{}]}' % (b'{"role":"user"},' * count)
    assert limit in reason(database, exchange(body))


def test_commas_and_brackets_in_text_are_no_values():
    table = '\\"[1,{' * limits.JSON_VALUES
    body = json.dumps(ASKED | {"metadata": {"table": table}}).encode()
    assert not rawjson.has_more_values(body, 100)


@pytest.mark.slow
def test_a_flood_of_fields_is_set_aside_without_its_credentials(database):
    events = exchange(ASKED | {f"f{number}": {"api_key": "hunter2"} for number in range(100_000)})
    assert "limit of 256" in reason(database, events)
    with database.read() as connection:
        assert b"hunter2" not in exchanges.load(connection, events[0].id)[0].body


@pytest.mark.parametrize("value", [b"1e999", b"9" * 5000, nested(900)], ids=["float", "integer", "deep"])
def test_a_value_that_the_scrubber_cannot_read_is_set_aside(database, value):
    events = exchange(with_field(b'{"api_key": "hunter2", "n": %b}' % value))
    assert reason(database, events)
    with database.read() as connection:
        assert b"hunter2" not in exchanges.load(connection, events[0].id)[0].body


def test_depth_up_to_the_limit_is_audited():
    assert audit(exchange(with_field(nested(limits.JSON_DEPTH)))).counts["recorded"] == 1


@pytest.mark.parametrize("time", [float("nan"), float("inf"), -1e300, 1e300])
def test_an_absurd_time_is_replaced(time):
    assert audit([replace(event, time=time) for event in Chat(WREN).say().events]).states == ["anchored"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "named"),
    [(b"[" * 100_000, "limit of 200"), (b"999999999999:4:type", "256 MB"), (b'{"log": {"entries": ["', "256 MB")],
    ids=["deep", "flow", "endless"],
)
def test_a_file_past_a_limit_is_refused_before_its_end(tmp_path, start, named):
    path = tmp_path / "capture.gz"
    path.write_bytes(gzip.compress(start) + gzip.compress(b"a" * limits.MB) * 8192)
    with pytest.raises(UserError, match=named):
        list(read_capture(path))


def test_a_huge_integer_does_not_cost_the_rest_of_a_file():
    har = json.dumps(as_har(Chat(WREN).say().say().events)).replace('"time": 500', f'"time": {"9" * 5000}', 1)
    assert len(parsers.capture(har.encode())) == 4


def test_many_records_on_one_line(tmp_path):
    path, reading = tmp_path / "capture", Reading()
    path.write_text(f"{json.dumps(ASKED)}\n" + "{}" * 20_000 + " " * 32 * limits.MB)
    assert (len(list(read_capture(path, reading))), reading.skipped_count) == (2, 20_000)


def test_endless_status_lines():
    assert len(parsers.capture(b"POST /v1/messages\n\n{}\n" + 8 * megabyte(b"HTTP/1.1 100\n\n"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "megabytes"), [("eyJ-", 8), ("hook/", 1), ("/key/-", 0.1)])
def test_a_key_is_masked_after_endless_false_starts(unit, megabytes):
    starts = unit * int(megabytes * len(megabyte(unit)) / len(unit))
    assert mask_keys(f"{starts} eyJ{'a' * 9}.{'b' * 9}.{'c' * 9}") == f"{starts} [redacted]"


def test_a_pattern_from_the_settings_is_given_up_on():
    found = audit(Chat(WREN + "\n" + "a" * 200 + "!").say(), anchor=[{"name": "slow", "pattern": "^(a|aa)+$"}])
    assert (found.counts["recorded"], found.alerts) == (1, [])


@pytest.mark.parametrize("unit", ["<think>", "the NO_REPLY token, ", "[[reply_to"])
def test_a_token_is_found_after_a_degenerate_reply(unit):
    assert find_use(f"So {megabyte(unit) * 2}\n\nNO_REPLY", "NO_REPLY").token == "NO_REPLY"
