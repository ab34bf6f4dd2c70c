"""OTLP messages to and from OTLP JSON, by their descriptors.

protobuf's `json_format` reads hexadecimal ids as base64, and is slow. `opentelemetry-proto-json` has
classes of its own in place of protobuf's messages, so it would only add a third form.
"""

import base64
import json
import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache, partial
from typing import Any, TypeVar

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from freshspan.otlp.attributes import well_formed
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES

Json = dict[str, Any]
Converter = Callable[[Any], Any]
M = TypeVar("M", bound=Message)

_ID_BYTES = {"trace_id": TRACE_ID_BYTES, "span_id": SPAN_ID_BYTES, "parent_span_id": SPAN_ID_BYTES}
_HEX = re.compile(r"(?:0x)?[0-9a-f]+", re.IGNORECASE)
#: One short word, or a date or a time. Prose in a field that is not meant for it is still content.
_QUOTABLE = re.compile(r"[!-~]{0,48}|[0-9][-+0-9 :./,]{0,40}[A-Z ]{0,5}")
#: How the names of the fields end that hold an id, a time or a code.
_HOLDS_NO_CONTENT = re.compile(r"(id|nano|kind|code|flags|count)$", re.IGNORECASE)
_BAD_VALUE = (AttributeError, OverflowError, TypeError, ValueError)


class FormatError(ValueError):
    """Data is not in the shape that its format prescribes. The message holds no content."""


class _WrongValue(FormatError):
    """For a reader that does not know the field's name. Its caller adds that."""

    def __init__(self, message: str, expected: str) -> None:
        super().__init__(message)
        self.expected = expected


def wrong_value(field: str | None, value: object, expected: str) -> FormatError:
    """For a field that holds an id, a time or a code, and never content."""
    return FormatError(f"the field {field!r} is {described(value)}, not {expected}")


def described(value: object, *, may_be_content: bool = False) -> str:
    """The value, or only its type if it could be part of a message."""
    if isinstance(value, str):
        is_quoted = not may_be_content and _QUOTABLE.fullmatch(value)
        return repr(value) if is_quoted else f"a text of {len(value):,} characters"
    if isinstance(value, bool | float | None) or (isinstance(value, int) and abs(value) < 2**128):
        return json.dumps(value)
    if isinstance(value, int | Decimal):
        return "a very large number"
    return "an object" if isinstance(value, Mapping) else "a list"


# Reading


def parse_json(body: bytes, kind: type[M]) -> M:
    """A whole JSON text as a message. Raises `FormatError`."""
    try:
        return from_json(json.loads(body), kind)
    except FormatError:
        raise
    except RecursionError:
        raise FormatError("a value is nested too deeply") from None
    except _BAD_VALUE:
        raise FormatError("this is not valid JSON, or a field has the wrong type or value") from None


def from_json(document: Mapping[str, Any], kind: type[M], skip: tuple[str, ...] = ()) -> M:
    """Names may be in camelCase or snake_case. Unknown fields are ignored, as are those named in `skip`."""
    return kind(**_arguments(kind.DESCRIPTOR, document, skip))


def _arguments(descriptor: Any, document: Mapping[str, Any], skip: tuple[str, ...] = ()) -> Json:
    """What the message's constructor takes. It checks the ranges of numbers."""
    readers, arguments = _readers(descriptor, skip), {}
    for key, value in document.items():
        if value is not None and key in readers:
            name, read = readers[key]
            try:
                arguments[name] = read(value)
            except _BAD_VALUE as error:
                raise field_error(key, value, error, may_be_content=descriptor.name == "AnyValue") from None
    return arguments


def field_error(field: str, value: object, error: Exception, *, may_be_content: bool) -> FormatError:
    """What to tell users of an error in reading a field. Python's own messages may quote the value."""
    if type(error) is FormatError:
        return error  # It names a field further in.
    is_content = may_be_content or not _HOLDS_NO_CONTENT.search(field)
    problem = (
        f"not {error.expected}" if isinstance(error, _WrongValue) else "which has the wrong type or value"
    )
    return FormatError(f"the field {field!r} is {described(value, may_be_content=is_content)}, {problem}")


@cache
def _readers(descriptor: Any, skip: tuple[str, ...]) -> dict[str, tuple[str, Converter]]:
    fields = (field for field in descriptor.fields if field.name not in skip)
    return {key: (field.name, _reader(field)) for field in fields for key in (field.name, field.json_name)}


def _reader(field: Any) -> Converter:
    read = _single_reader(field)
    return (lambda items: list(map(read, items))) if _is_repeated(field) else read


def _is_repeated(field: Any) -> bool:
    """protobuf 5 has only `label`, and protobuf 7 only `is_repeated`."""
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def _single_reader(field: Any) -> Converter:
    if field.message_type:
        return lambda value: _arguments(field.message_type, {} if value is None else value)
    if field.enum_type:
        return partial(_enum, field)
    if size := _ID_BYTES.get(field.name):
        return lambda text: parse_id(text, size).to_bytes(size, "big") if text else b""
    readers: dict[int, Converter] = {
        FieldDescriptor.TYPE_STRING: lambda value: well_formed(read_text(value)),
        FieldDescriptor.TYPE_BYTES: read_bytes,
        FieldDescriptor.TYPE_BOOL: read_bool,
        FieldDescriptor.TYPE_DOUBLE: float,
    }
    return readers.get(field.type, read_integer)


def _enum(field: Any, value: Any) -> int:
    """Its number, that number in a string, or its name."""
    if not isinstance(value, str) or value.isdecimal():
        return read_integer(value)
    if value not in field.enum_type.values_by_name:
        names = ", ".join(field.enum_type.values_by_name)
        raise _WrongValue(f"a span has an unknown {field.name}", f"one of {names}")
    return int(field.enum_type.values_by_name[value].number)


def parse_id(text: str, size: int) -> int:
    """An id in hexadecimal, with or without its leading zeros, or in protobuf's base64."""
    if _HEX.fullmatch(text) and (number := int(text, 16)).bit_length() <= 8 * size:
        return number
    if text.endswith("=") and len(raw := read_bytes(text)) == size:
        return int.from_bytes(raw, "big")
    whose, expected = "trace" if size == TRACE_ID_BYTES else "span", f"{2 * size} hex digits"
    raise _WrongValue(f"the {whose} id {described(text)} is not {expected}", expected)


def read_text(value: object) -> str:
    if not isinstance(value, str | None):
        raise _WrongValue(f"a name is {described(value)}, not text", "text")
    return value or ""


def read_bool(value: object) -> bool:
    if not isinstance(value, bool):
        raise _WrongValue("a boolValue is not true or false", "true or false")
    return value


def read_bytes(text: str) -> bytes:
    """protobuf's JSON allows either base64 alphabet, with or without padding."""
    return base64.b64decode(text.replace("-", "+").replace("_", "/") + "==")


def read_integer(value: Any) -> int:
    """protobuf's JSON allows a number or a string, and an exponent in either."""
    if type(value) is str and len(value) < 20 and value.isdecimal():
        return int(value)
    if type(value) is int and abs(value) < 2**64:
        return value
    try:
        number = Decimal(value or 0)
        if abs(number) < 2**64 and number == int(number):
            return int(number)
    except ArithmeticError:
        pass
    raise _WrongValue(f"a time or a count is {described(value)}, not a 64-bit integer", "a 64-bit integer")


# Writing


def to_json(message: Message) -> Json:
    document = {}
    for field, value in message.ListFields():
        key, write = _writer(field)
        document[key] = write(value)
    return document


@cache
def _writer(field: Any) -> tuple[str, Converter]:
    write = _single_writer(field)
    return field.json_name, (lambda items: list(map(write, items))) if _is_repeated(field) else write


def _single_writer(field: Any) -> Converter:
    if field.message_type:
        return to_json
    if field.cpp_type in (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64):
        return str
    if field.type == FieldDescriptor.TYPE_BYTES:
        return bytes.hex if field.name in _ID_BYTES else write_bytes
    return write_double if field.type == FieldDescriptor.TYPE_DOUBLE else lambda value: value


def write_bytes(value: bytes) -> str:
    return base64.b64encode(value).decode()


def write_double(value: float) -> float | str:
    """JSON has no NaN or infinity, so OTLP writes their names as strings."""
    return float(value) if math.isfinite(value) else json.dumps(value)


def dumps(document: Json) -> str:
    try:
        return msgspec.json.encode(document).decode()
    except UnicodeEncodeError:
        # A lone surrogate can only be written as an escape.
        return json.dumps(document, separators=(",", ":"))
