"""Whose bytes an encoded request holds, for the metrics."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from google.protobuf.message import DecodeError
from openinference.semconv.resource import ResourceAttributes
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

#: The first of these that a resource has names its project.
_NAME_KEYS = (ResourceAttributes.PROJECT_NAME, "service.name")
#: The tag of both a request's `resource_spans` and their `resource`: field 1, with a length.
_FIRST_FIELD = 0x0A
_HAS_LENGTH = 2
#: A larger resource is not read. Real ones take a few hundred bytes.
_MAX_RESOURCE_BYTES = 64 * 1024


def bytes_by_project(request: bytes) -> Counter[str]:
    """The sizes add up to the request's. What has no name, or cannot be read, counts under ""."""
    sizes: Counter[str] = Counter()
    with suppress(DecodeError):
        for resource_spans, size in _first_fields(memoryview(request)):
            sizes[_project_of(resource_spans)] += size
    if rest := len(request) - sizes.total():
        sizes[""] += rest
    return sizes


def _project_of(resource_spans: memoryview) -> str:
    for encoded, size in _first_fields(resource_spans):
        if size > _MAX_RESOURCE_BYTES:
            break
        attributes = Resource.FromString(bytes(encoded)).attributes
        names = {pair.key: pair.value.string_value for pair in attributes if pair.key in _NAME_KEYS}
        for key in _NAME_KEYS:
            if names.get(key):
                return names[key]
    return ""


def _first_fields(message: memoryview) -> Iterator[tuple[memoryview, int]]:
    """Each value of field 1, and its size with tag and length. protobuf's parser would copy all the spans."""
    end = 0
    while end < len(message):
        start = end
        tag, at = _varint(message, start)
        if tag & 7 != _HAS_LENGTH:
            # OTLP has no such field at these levels.
            return
        length, at = _varint(message, at)
        end = min(at + length, len(message))
        if tag == _FIRST_FIELD:
            yield message[at:end], end - start


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """The number at `start`, and the position after it."""
    number = 0
    for count, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, start + count + 1
    raise DecodeError
