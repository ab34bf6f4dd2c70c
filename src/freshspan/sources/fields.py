"""The parts of a span that every format has."""

import base64
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags, TraceState

from freshspan.sources.errors import FormatError

TRACE_ID_BYTES, SPAN_ID_BYTES = 16, 8

#: For formats that hold none. Given `None`, the SDK would describe this process instead.
NO_RESOURCE = Resource.get_empty()
NO_SCOPE = InstrumentationScope("")

_HEX = re.compile(r"(?:0x)?[0-9a-f]+", re.IGNORECASE)
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def parse_id(text: str, size: int) -> int:
    """An id in hexadecimal, with or without its leading zeros, or in protobuf's base64."""
    if _HEX.fullmatch(text) and int(text, 16).bit_length() <= 8 * size:
        return int(text, 16)
    if text.endswith("=") and len(raw := base64.urlsafe_b64decode(text)) == size:
        return int.from_bytes(raw, "big")
    raise FormatError(f"a {'trace' if size == TRACE_ID_BYTES else 'span'} id is not {2 * size} hex digits")


def context(
    trace_id: str, span_id: str, remote: bool = False, flags: TraceFlags = _SAMPLED, state: str | None = None
) -> SpanContext:
    ids = parse_id(trace_id, TRACE_ID_BYTES), parse_id(span_id, SPAN_ID_BYTES)
    return SpanContext(*ids, remote, flags, TraceState.from_header([state]) if state else None)


def status(code: StatusCode, message: str | None) -> Status:
    # The SDK allows a message only with an error.
    return Status(code, text(message) or None if code is StatusCode.ERROR else None)


def text(value: object) -> str:
    if not isinstance(value, str | None):
        raise FormatError("a name is not text")
    return value or ""


def frozen(value: Any) -> Any:
    """Parsed JSON as the SDK holds it: with tuples for arrays."""
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return {key: frozen(inner) for key, inner in value.items()}
    return value


def plain_resource(attributes: Mapping[str, Any]) -> Resource:
    """One object for all equal resources."""
    return _plain_resource(json.dumps(attributes, sort_keys=True, default=bytes.hex))


@lru_cache(1024)
def _plain_resource(attributes: str) -> Resource:
    return Resource(frozen(json.loads(attributes)))
