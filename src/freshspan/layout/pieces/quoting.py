"""String literals in JSON and in a `repr`: the text inside one, and the way back to the same bytes."""

import re
from json.encoder import encode_basestring_ascii

import msgspec

#: The styles of escaping, as a shape names them.
JSON, JSON_ASCII, PYTHON_SINGLE, PYTHON_DOUBLE, VERBATIM_SINGLE, VERBATIM_DOUBLE = STYLES = "jJpPvV"
#: These leave escapes as they are, and so fit any literal.
VERBATIM = (VERBATIM_SINGLE, VERBATIM_DOUBLE)

_decode_json, _encode_json = msgspec.json.Decoder(str).decode, msgspec.json.Encoder().encode
_QUOTES = {JSON: b'"', JSON_ASCII: b'"', PYTHON_DOUBLE: b'"', VERBATIM_DOUBLE: b'"'}
# Not `repr` itself: which other characters it escapes depends on the version of Python.
_PYTHON_ESCAPE = re.compile(rb"""\\([\\'"nrt])""")
_PYTHON_MEANINGS = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def open_literal(literal: bytes) -> tuple[str, bytes]:
    """A style and a text from which `quote` gives exactly this literal."""
    is_double = literal.startswith(b'"')
    for style in (JSON, PYTHON_DOUBLE) if is_double else (PYTHON_SINGLE,):
        try:
            text = unquote(style, literal)
        except ValueError:
            continue
        if quote(style, text) == literal:
            return style, text
        if style == JSON and literal.isascii() and quote(JSON_ASCII, text) == literal:
            return JSON_ASCII, text
    return VERBATIM_DOUBLE if is_double else VERBATIM_SINGLE, literal[1:-1]


def unquote(style: str, literal: bytes) -> bytes:
    """Raises ValueError unless this is a literal of that style."""
    mark = _QUOTES.get(style, b"'")
    if len(literal) < 2 or literal[:1] != mark or literal[-1:] != mark:
        raise ValueError("not a string")
    if style in VERBATIM or b"\\" not in literal:
        return literal[1:-1]
    if style in (JSON, JSON_ASCII):
        try:
            return _decode_json(literal).encode()
        except msgspec.DecodeError:
            raise ValueError("not a JSON string") from None
    return _PYTHON_ESCAPE.sub(lambda match: _PYTHON_MEANINGS.get(match[1], match[1]), literal[1:-1])


def quote(style: str, text: bytes) -> bytes:
    if style == JSON:
        return _encode_json(text.decode())
    if style == JSON_ASCII:
        return encode_basestring_ascii(text.decode()).encode()
    mark = _QUOTES.get(style, b"'")
    if style not in VERBATIM:
        text = text.replace(b"\\", b"\\\\").replace(mark, b"\\" + mark)
        text = text.replace(b"\n", b"\\n").replace(b"\r", b"\\r").replace(b"\t", b"\\t")
    return mark + text + mark
