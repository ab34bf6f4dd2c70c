"""A layout as the text of `freshspan.layout`: its version, two checksums, and its JSON deflated."""

import base64
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec

from freshspan.layout import checks
from freshspan.layout.attributes import LAYOUT, LEDGER, POOL
from freshspan.layout.dictionaries import DICTIONARIES
from freshspan.layout.structure import HolderLayout, Layout

VERSION = "3"

_CHECKSUM_BYTES = 4
#: How a body ends when its last field, `holders`, is empty.
_NO_HOLDERS = b",[]]"
_DAMAGED = "its layout is damaged or claims an absurd size"

# A small window and table: setting up the default ones takes longer than the work.
_DEFLATER = zlib.compressobj(wbits=-12, memLevel=3, zdict=DICTIONARIES[VERSION])
_DECODER = msgspec.json.Decoder(Layout)


class LayoutError(ValueError):
    """The layout is of an unknown version, damaged, or claims an absurd size."""


def encode(layout: Layout, ledger: str, pool: str = "") -> str:
    try:
        body = msgspec.json.encode(layout)
    except UnicodeEncodeError:
        raise LayoutError("the name of an attribute or member has a lone surrogate") from None
    if len(body) > checks.MAX_BYTES or checks.claims_too_much(layout):
        raise LayoutError("the layout would be too large to read back")
    deflater = _DEFLATER.copy()
    deflated = deflater.compress(body) + deflater.flush()
    packed = _checksum(pool) + _checksum(ledger, body) + deflated
    return f"{VERSION}:{base64.urlsafe_b64encode(packed).rstrip(b'=').decode()}"


def decode(text: object, ledger: str = "", pool: str | None = None) -> Layout:
    """`ledger` is the span's `freshspan.ledger` if it has one. Its pool is checked only if given."""
    return _parse(_inflate(text, ledger, pool))


def layout_of(attributes: Mapping[str, Any]) -> Layout:
    """The layout of a span with these attributes. Raises `LayoutError`."""
    return _parse(_body_of(attributes))


def named_holders(attributes: Mapping[str, Any]) -> list[HolderLayout]:
    """As `layout_of(attributes).holders`, but quick for the many spans that name none."""
    body = _body_of(attributes)
    return [] if body.endswith(_NO_HOLDERS) else _parse(body).holders


def _body_of(attributes: Mapping[str, Any]) -> bytes:
    return _inflate(attributes.get(LAYOUT), str(attributes.get(LEDGER, "")), str(attributes.get(POOL, "")))


def _inflate(text: object, ledger: str, pool: str | None) -> bytes:
    version, _, payload = str(text).partition(":")
    if version not in DICTIONARIES:
        raise LayoutError("its layout is absent or of an unknown version")
    try:
        packed = base64.urlsafe_b64decode(payload + "==")
        if version != "1":
            if pool is not None and packed[:_CHECKSUM_BYTES] != _checksum(pool):
                raise ValueError("wrong pool")
            packed = packed[_CHECKSUM_BYTES:]
        inflater = zlib.decompressobj(wbits=-15, zdict=DICTIONARIES[version])
        body = inflater.decompress(packed[_CHECKSUM_BYTES:], checks.MAX_BYTES)
        if packed[:_CHECKSUM_BYTES] != _checksum(ledger, body):
            raise ValueError("wrong checksum")
    except (ValueError, zlib.error) as error:
        raise LayoutError(_DAMAGED) from error
    return body


def _parse(body: bytes) -> Layout:
    try:
        layout = _DECODER.decode(body)
        checks.check(layout)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise LayoutError(_DAMAGED) from error
    return layout


def _checksum(id: str, body: bytes = b"") -> bytes:
    # It covers an id: a redactor that rewrote ids alike would otherwise merge conversations.
    return zlib.crc32(id.encode() + body).to_bytes(_CHECKSUM_BYTES, "big")
