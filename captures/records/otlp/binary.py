"""OTLP as protobuf: one batch, or the Collector's file of batches that each follow their length."""

import re
from collections.abc import Iterator
from typing import IO, Any

from ....core import limits
from ....core.bodies.codings import ZSTD_MAGIC, decompress
from ....core.errors import DecodeError
from ...entry import MALFORMED, Found, LimitError, Skip, too_large
from ...jsonstream import check_size, parse
from ...opening import CaptureFile
from ..shapes import Json
from . import Otlp

_BATCH = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f](?:\x12|\n.*\x12)", re.DOTALL)
"""Its first fields' tags. No text holds the last of them."""
_FRAMED = re.compile(rb"[\x00-\x0f]...(?:\n|\{\"resource|" + re.escape(ZSTD_MAGIC) + rb")", re.DOTALL)
_BROKEN = "the protobuf is cut or broken"
_FIXED_SIZES = {1: 8, 5: 4}


def fits(start: bytes) -> bool:
    return bool(_BATCH.match(start) or _is_framed(start))


def _is_framed(start: bytes) -> bool:
    return not _BATCH.match(start) and bool(_FRAMED.match(start)) and (b"\x12" in start or start[4:5] != b"\n")


def read(capture: CaptureFile) -> Found:
    reader = Otlp(capture.path)
    with capture.binary() as file:
        batches = _frames(file) if _is_framed(file.peek(65536)) else [file.read(limits.CAPTURE_ENTRY + 1)]
        for index, data in enumerate(batches):
            if len(data) > limits.CAPTURE_ENTRY:
                raise too_large()
            try:
                yield from reader.take(_of_any_kind(data), index)
            except MALFORMED as error:
                yield Skip(str(error) if isinstance(error, LimitError) else _BROKEN, index, calls=1)
    yield from reader.waiting()


def _frames(file: IO[bytes]) -> Iterator[bytes]:
    while length := file.read(4):
        yield file.read(min(int.from_bytes(length), limits.CAPTURE_ENTRY + 1))


def _of_any_kind(data: bytes) -> Json:
    """A file does not say whether it holds traces or logs. Only in spans do these ids have these lengths."""
    if data.startswith(ZSTD_MAGIC):
        data = decompress(data)
    if data.startswith(b"{"):
        text = data.decode(errors="replace")
        check_size(text)
        return dict(parse(text, 0)[0])
    try:
        traces = _message(data, "traces")
    except LimitError:
        raise
    except DecodeError:
        return decode(data, "logs")
    spans = (span for group in traces.resource_spans for scoped in group.scope_spans for span in scoped.spans)
    return _as_json(traces) if any(len(span.span_id) == 8 for span in spans) else decode(data, "logs")


def decode(data: bytes, signal: str) -> Json:
    """`signal` is traces or logs."""
    return _as_json(_message(data, signal))


def encode_answer(answer: Json) -> bytes:
    """An export's response, or a `google.rpc.Status`, from its JSON form."""
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

    if "message" in answer:
        # A Status has its message under the same number, which saves a package.
        return bytes(service.ExportTracePartialSuccess(error_message=answer["message"]).SerializeToString())
    response = service.ExportTraceServiceResponse()  # That for logs differs only in its names.
    if partial := answer.get("partialSuccess"):
        response.partial_success.rejected_spans = int(partial.get("rejectedSpans") or partial["rejectedLogRecords"])
        response.partial_success.error_message = partial["errorMessage"]
    return bytes(response.SerializeToString())


def _message(data: bytes, signal: str) -> Any:
    from google.protobuf import message
    from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    kind = ExportTraceServiceRequest if signal == "traces" else ExportLogsServiceRequest
    try:
        _check_size(data, kind.DESCRIPTOR)
        return kind.FromString(data)
    except (message.DecodeError, IndexError):
        raise DecodeError(_BROKEN) from None


def _as_json(message: Any) -> Json:
    from google.protobuf.json_format import MessageToDict

    return dict(MessageToDict(message))


def _check_size(data: bytes, descriptor: Any) -> None:
    """Two bytes can make a message that takes hundreds once parsed, so the fields are counted first."""
    count, unread = 0, [(0, len(data), descriptor)]
    while unread:
        at, end, kind = unread.pop()
        while at < end:
            count += 1
            if count > limits.OTLP_FIELDS:
                raise LimitError(f"a batch has more than the limit of {limits.OTLP_FIELDS:,} fields")
            tag, at = _varint(data, at)
            if tag & 7 in _FIXED_SIZES:
                at += _FIXED_SIZES[tag & 7]
                continue
            if tag & 7 not in (0, 2) or tag < 8:
                raise DecodeError(_BROKEN)
            number, at = _varint(data, at)
            if tag & 7 == 2:
                field = kind.fields_by_number.get(tag >> 3 & 0xFFFF)
                if field and field.message_type:
                    unread.append((at, at + number, field.message_type))
                at += number
        if at > end:
            raise DecodeError(_BROKEN)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for offset in range(10):
        byte = data[at + offset]
        number |= (byte & 0x7F) << 7 * offset
        if byte < 0x80:
            return number, at + offset + 1
    raise DecodeError(_BROKEN)
