"""`freshspan.layout`: what a span leaves out of its lists and its texts, and under which numbers.

This is stored data. docs/format.md has the grammar, and tests/golden holds it still.
"""

import base64
import re
import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import msgspec

from freshspan.layout.attributes import LAYOUT, LEDGER, POOL
from freshspan.layout.dictionaries import DICTIONARIES
from freshspan.layout.pieces import shapes
from freshspan.layout.runs import MAX_ITEMS, unpack_runs

VERSION = "3"
#: The most that a layout takes before it is deflated, and the most white space that it puts back.
_MAX_BYTES = 4_000_000
_SHORT_BYTES = 300
#: The most holders that one span may name, since a reader fetches each of them.
MAX_HOLDERS = 300
#: How a body ends when its last field, `holders`, is empty.
_NO_HOLDERS = b",[]]"
_DAMAGED = "its layout is damaged or claims an absurd size"

# A small window and table: setting up the default ones takes longer than the work.
_DEFLATER = zlib.compressobj(wbits=-12, memLevel=3, zdict=DICTIONARIES[VERSION])
_SPACE, _COMMA = re.compile(r"[ \t\r\n]*"), re.compile(r"[ \t\r\n]*,[ \t\r\n]*")
_TRACE_ID, _SPAN_ID = re.compile("[0-9a-f]{1,32}"), re.compile("[0-9a-f]{1,16}")

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_ITEMS)]


class LayoutError(ValueError):
    """The layout is of an unknown version, damaged, or claims an absurd size."""


class Address(NamedTuple):
    """Where a list lives. A ledger numbers each address separately."""

    codec: str
    attribute: str
    path: tuple[str | int, ...] = ()


class ListLayout(msgspec.Struct, array_like=True):
    codec: str
    attribute: str
    path: tuple[str | int, ...]
    #: See `pack_numbers`.
    numbers: list[int]
    #: Lengths of the stretches that are present, omitted, present and so on.
    presence: list[Count]
    #: In JSON text: what stands before, between and after the items, each with how often in a row.
    spacing: list[tuple[str, Count]] = []
    #: The items' original indices, packed as the numbers are, unless they were 0, 1, 2 and so on.
    indices: list[int] = []
    #: For events: the first one's timestamp, then the differences.
    times: list[int] = []

    @property
    def address(self) -> Address:
        return Address(self.codec, self.attribute, self.path)

    @property
    def length(self) -> int:
        return sum(self.presence)

    @property
    def carried(self) -> int:
        """How many of the items the span carries."""
        return sum(self.presence[::2])

    def present(self) -> list[int]:
        """The positions in the whole list of the items that the span carries."""
        positions: list[int] = []
        start = 0
        for stretch, length in enumerate(self.presence):
            if stretch % 2 == 0:
                positions += range(start, start + length)
            start += length
        return positions


class TextLayout(msgspec.Struct, array_like=True):
    """A text attribute that gives pieces to its pool, or has holes."""

    attribute: str
    #: See `pieces.shapes`.
    shape: str
    #: The index of the event that has the attribute, or -1 for the span itself.
    event: Annotated[int, msgspec.Meta(ge=-1)] = -1


class BorrowedItems(msgspec.Struct, array_like=True):
    """Items of one list, such as tools, that a holder carries in its own list at the same address."""

    #: The index of the list in `Layout.lists`.
    list_index: Count
    #: Both packed, and of equal count: this ledger's item `numbers[i]` is the holder's `their_numbers[i]`.
    numbers: list[int]
    their_numbers: list[int]


class HolderLayout(msgspec.Struct, array_like=True):
    """A span of another session that carries instructions or tools which this span leaves out."""

    #: In lower-case hexadecimal.
    trace_id: str
    span_id: str
    #: The holder's `freshspan.pool`. Another span with the same ids will not have it.
    pool: str
    #: Both packed, and of equal count: this pool's piece `pieces[i]` is the holder's `their_pieces[i]`.
    pieces: list[int] = []
    their_pieces: list[int] = []
    lists: list[BorrowedItems] = []


class Layout(msgspec.Struct, array_like=True):
    #: How the metadata tells of omitted messages: see `hint`.
    hint: Annotated[int, msgspec.Meta(ge=0, le=3)]
    #: True on a span that only carries messages ahead of a call.
    ahead: bool
    lists: list[ListLayout]
    #: The index of the flat message whose name tells of the gap before it, or -1.
    label: int = -1
    texts: list[TextLayout] = []
    #: The piece numbers that their shapes use, in order and packed.
    pieces: list[int] = []
    #: How many events the span has, if a text is in one.
    events: int = 0
    #: See `event_order`.
    event_order: list[int] = []
    holders: list[HolderLayout] = []


def encode(layout: Layout, ledger: str, pool: str = "") -> str:
    body = msgspec.json.encode(layout)
    if len(body) > _MAX_BYTES or _spacing_bytes(layout) > _MAX_BYTES:
        raise LayoutError("the layout would be too large to read back")
    if layout.holders and _borrows_too_much(layout):
        raise LayoutError("the layout would borrow too much to read back")
    deflated = _deflate_short(body) if len(body) < _SHORT_BYTES else _deflate(body)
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
            if pool is not None and packed[:4] != _checksum(pool):
                raise ValueError("wrong pool")
            packed = packed[4:]
        body = zlib.decompressobj(wbits=-15, zdict=DICTIONARIES[version]).decompress(packed[4:], _MAX_BYTES)
        if packed[:4] != _checksum(ledger, body):
            raise ValueError("wrong checksum")
    except (ValueError, zlib.error) as error:
        raise LayoutError(_DAMAGED) from error
    return body


def _parse(body: bytes) -> Layout:
    try:
        layout = _decode_body(body)
        _check(layout)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise LayoutError(_DAMAGED) from error
    return layout


def _deflate(body: bytes) -> bytes:
    deflater = _DEFLATER.copy()
    return deflater.compress(body) + deflater.flush()


# The first calls of conversations, and most tool spans, have the same layouts as others before them.
_deflate_short = lru_cache(maxsize=256)(_deflate)
_decode_body = msgspec.json.Decoder(Layout).decode


def _checksum(id: str, body: bytes = b"") -> bytes:
    # It covers an id: a redactor that rewrote ids alike would otherwise merge conversations.
    return zlib.crc32(id.encode() + body).to_bytes(4, "big")


def _spacing_bytes(layout: Layout) -> int:
    return sum([len(gap) * count for entry in layout.lists for gap, count in entry.spacing])


def _check(layout: Layout) -> None:
    if sum(entry.length for entry in layout.lists) > MAX_ITEMS:
        raise ValueError("too many items")
    if _spacing_bytes(layout) > _MAX_BYTES:
        raise ValueError("too much spacing")
    if len({entry.address for entry in layout.lists}) != len(layout.lists):
        raise ValueError("a list is named twice")
    if len({(text.event, text.attribute) for text in layout.texts}) != len(layout.texts):
        raise ValueError("a text is named twice")
    needed = sum(shapes.read(text.shape).numbers for text in layout.texts)
    if needed > MAX_ITEMS or needed != count_numbers(layout.pieces):
        raise ValueError("piece numbers do not fit the shapes")
    for entry in layout.lists:
        _check_distinct(entry.numbers, entry.length)
        if entry.indices:
            _check_distinct(entry.indices, entry.length)
        if entry.times and len(entry.times) != entry.length:
            raise ValueError("wrong number of times")
        if entry.spacing:
            _check_spacing(entry.spacing, entry.length)
    _check_holders(layout)


def _check_holders(layout: Layout) -> None:
    for holder in layout.holders:
        if not (_TRACE_ID.fullmatch(holder.trace_id) and _SPAN_ID.fullmatch(holder.span_id)):
            raise ValueError("not the ids of a span")
        if count_numbers(holder.pieces) != count_numbers(holder.their_pieces):
            raise ValueError("borrowed pieces do not pair up")
        for items in holder.lists:
            if items.list_index >= len(layout.lists):
                raise ValueError("items are borrowed for a list that is not there")
            if count_numbers(items.numbers) != count_numbers(items.their_numbers):
                raise ValueError("borrowed items do not pair up")
    if _borrows_too_much(layout):
        raise ValueError("too much is borrowed")


def _borrows_too_much(layout: Layout) -> bool:
    pieces = sum(count_numbers(holder.pieces) for holder in layout.holders)
    items = sum(count_numbers(each.numbers) for holder in layout.holders for each in holder.lists)
    return len(layout.holders) > MAX_HOLDERS or pieces + items > MAX_ITEMS


def count_numbers(packed: Sequence[int]) -> int:
    return sum(len(run) for run in unpack_runs(packed))


def _check_distinct(packed: Sequence[int], length: int) -> None:
    """With no number twice, a restored list is never larger than the spans that it is made from."""
    runs = sorted(unpack_runs(packed), key=lambda run: run.start)
    if sum(map(len, runs)) != length or any(a.stop > b.start for a, b in pairwise(runs)):
        raise ValueError("numbers do not fit the list")


def _check_spacing(spacing: Sequence[tuple[str, int]], length: int) -> None:
    if sum(count for _, count in spacing) != length + 1:
        raise ValueError("spacing does not fit the list")
    commas = sum(count for gap, count in spacing[1:-1] if _COMMA.fullmatch(gap))
    if commas != length - 1 or not (_SPACE.fullmatch(spacing[0][0]) and _SPACE.fullmatch(spacing[-1][0])):
        raise ValueError("spacing is not JSON's")
