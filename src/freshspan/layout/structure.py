"""The parts of a layout. Each is stored as a JSON array of its fields, so their order never changes."""

from typing import Annotated, NamedTuple

import msgspec

from freshspan.layout.runs import MAX_ITEMS

Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_ITEMS)]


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
