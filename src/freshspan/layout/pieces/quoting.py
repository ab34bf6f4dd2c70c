"""String literals in JSON and in a `repr`: the text inside one, and the way back to the same bytes."""

import re
from collections.abc import Callable
from contextlib import suppress
from json.encoder import encode_basestring_ascii

import msgspec

#: The styles of escaping, as a shape names them.
JSON, JSON_ASCII, PYTHON_SINGLE, PYTHON_DOUBLE, VERBATIM_SINGLE, VERBATIM_DOUBLE = "jJpPvV"
#: JSON as other languages write it: which of the two plain styles, what more it escapes, and how.
_DIALECTS: dict[str, tuple[str, re.Pattern[str], Callable[[re.Match[str]], str]]] = {
    # Go, Java's Gson, PHP and .NET.
    "G": (JSON, re.compile("[<>&\u2028\u2029]"), lambda match: f"\\u{ord(match[0]):04x}"),
    "K": (JSON, re.compile("[<>&='\u2028\u2029]"), lambda match: f"\\u{ord(match[0]):04x}"),
    "H": (JSON_ASCII, re.compile("/"), lambda match: "\\/"),
    "N": (JSON_ASCII, re.compile(r"""\\u[0-9a-f]{4}|\\.|[<>&'+`]"""), lambda match: _as_dotnet(match[0])),
}
_JSON_STYLES = (JSON, JSON_ASCII, *_DIALECTS)
STYLES = "".join(_JSON_STYLES) + "pPvV"
#: These leave escapes as they are, and so fit any literal.
VERBATIM = (VERBATIM_SINGLE, VERBATIM_DOUBLE)

_decode_json, _encode_json = msgspec.json.Decoder(str).decode, msgspec.json.Encoder().encode
_SINGLE_QUOTED = (PYTHON_SINGLE, VERBATIM_SINGLE)
# Not `repr` itself: which other characters it escapes depends on the version of Python.
_PYTHON_ESCAPE = re.compile(rb"""\\([\\'"nrt])""")
_PYTHON_MEANINGS = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


def open_literal(literal: bytes) -> tuple[str, bytes]:
    """A style and a text from which `quote` gives exactly this literal."""
    is_double = literal.startswith(b'"')
    if is_double:
        try:
            decoded = _decode_json(literal)
        except (msgspec.DecodeError, ValueError):
            pass
        else:
            for style in _JSON_STYLES:
                if _as_json(style, decoded) == literal:
                    return style, decoded.encode()
    style = PYTHON_DOUBLE if is_double else PYTHON_SINGLE
    with suppress(ValueError):
        if quote(style, text := unquote(style, literal)) == literal:
            return style, text
    return VERBATIM_DOUBLE if is_double else VERBATIM_SINGLE, literal[1:-1]


def unquote(style: str, literal: bytes) -> bytes:
    """Raises ValueError unless this is a literal of that style."""
    mark = b"'" if style in _SINGLE_QUOTED else b'"'
    if len(literal) < 2 or literal[:1] != mark or literal[-1:] != mark:
        raise ValueError("not a string")
    if style in VERBATIM or b"\\" not in literal:
        return literal[1:-1]
    if style in _JSON_STYLES:
        try:
            return _decode_json(literal).encode()
        except msgspec.DecodeError:
            raise ValueError("not a JSON string") from None
    return _PYTHON_ESCAPE.sub(lambda match: _PYTHON_MEANINGS.get(match[1], match[1]), literal[1:-1])


def quote(style: str, text: bytes) -> bytes:
    if style in _JSON_STYLES:
        return _as_json(style, text.decode())
    mark = b"'" if style in _SINGLE_QUOTED else b'"'
    if style not in VERBATIM:
        text = text.replace(b"\\", b"\\\\").replace(mark, b"\\" + mark)
        text = text.replace(b"\n", b"\\n").replace(b"\r", b"\\r").replace(b"\t", b"\\t")
    return mark + text + mark


def _as_json(style: str, text: str) -> bytes:
    if style == JSON:
        return _encode_json(text)
    if style == JSON_ASCII:
        return encode_basestring_ascii(text).encode()
    plain, pattern, escape = _DIALECTS[style]
    return pattern.sub(escape, _as_json(plain, text).decode()).encode()


def _as_dotnet(written: str) -> str:
    if written.startswith("\\u"):
        return "\\u" + written[2:].upper()
    return f"\\u{ord(written[-1]):04X}" if len(written) == 1 or written == '\\"' else written
