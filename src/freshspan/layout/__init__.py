"""`freshspan.layout`: for each list of a span, its ledger numbers and which of them are present.

This is stored data. docs/format.md has the grammar, and tests/golden holds it still.
"""

import base64
import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Annotated, NamedTuple

import msgspec

VERSION = "1"
#: The most items that the lists of one span may have together.
MAX_ITEMS = 100_000
#: The most that a layout takes before it is deflated, and the most white space that it puts back.
_MAX_BYTES = 4_000_000

# Deflate starts from this text, so that the usual names cost two or three bytes. ListKind of version 1.
DICTIONARY = (
    b'["events","",[],["value",["repr",["event-json","gen_ai.client.inference.operation.details"],'
    b'"pydantic_ai.all_messages","model_request_parameters",["function_tools"],["instruction_parts"],'
    b'"gen_ai.system_instructions","gen_ai.tool.definitions",["flat","gen_ai.prompt",["system_instruction"],'
    b'["system"],["contents"],["config",["input"],["messages",0],["flat","llm.tools",[],[0,0,'
    b'[1,false,[["json","gen_ai.input.messages",[],[0,0,],[["",1],[",",],["",1]],[],[]]]]'
    b'["json-one","output.value",["instructions"],[0,0,1],[0,1],[],[],[]],'
    b'["json","llm.invocation_parameters",["tools"],[0,0,'
    b'],[["",1],[", ",],["",1]],[],[]],["json","input.value",["tools"],[0,0,'
    b'[1,false,[["flat","llm.input_messages",[],[0,0,],[],[],[]],["json","input.value",["messages"],[0,0,'
    b'],[["",1],[", ",],["",1]],[],[]]]]'
)
# A small window and table: setting up the default ones takes longer than the work.
_DEFLATER = zlib.compressobj(wbits=-11, memLevel=3, zdict=DICTIONARY)
#: How many earlier runs a run of numbers may be measured from.
_REACH = 4
_SPACE, _COMMA = re.compile(r"[ \t\r\n]*"), re.compile(r"[ \t\r\n]*,[ \t\r\n]*")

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

    def present(self) -> list[int]:
        """The positions in the whole list of the items that the span carries."""
        positions: list[int] = []
        start = 0
        for stretch, length in enumerate(self.presence):
            if stretch % 2 == 0:
                positions += range(start, start + length)
            start += length
        return positions


class Layout(msgspec.Struct, array_like=True):
    #: 0 with no hint in `metadata`, 1 where the hint made that attribute, 2 where it joined it.
    hint: Annotated[int, msgspec.Meta(ge=0, le=2)]
    #: True on a span that only carries messages ahead of a call.
    ahead: bool
    lists: list[ListLayout]


def pack_numbers(numbers: Sequence[int]) -> list[int]:
    """Write each run of consecutive numbers as (how many runs back, distance from that run's end, length).

    Edited histories alternate between old and new numbers. Measured from the nearest of the last few
    runs, the distances stay small and repeat, which is what deflate needs.
    """
    if not numbers:
        return []
    if numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        return [0, numbers[0], len(numbers)]
    breaks = [i for i, (a, b) in enumerate(pairwise(numbers), 1) if b != a + 1]
    packed: list[int] = []
    ends = [0]
    for first, stop in pairwise([0, *breaks, len(numbers)]):
        start = numbers[first]
        distances = [abs(start - end) for end in ends]
        back = distances.index(min(distances))
        packed += (back, start - ends[back], stop - first)
        ends = [start + stop - first, *ends[: _REACH - 1]]
    return packed


def unpack_runs(packed: Sequence[int]) -> list[range]:
    runs: list[range] = []
    ends = [0]
    for back, distance, length in zip(packed[::3], packed[1::3], packed[2::3], strict=True):
        if not (0 <= back < len(ends) and 0 < length <= MAX_ITEMS and ends[back] + distance >= 0):
            raise ValueError("not a run")
        runs.append(range(ends[back] + distance, ends[back] + distance + length))
        ends = [runs[-1].stop, *ends[: _REACH - 1]]
    return runs


def unpack_numbers(packed: Sequence[int]) -> list[int]:
    return list(chain.from_iterable(unpack_runs(packed)))


@lru_cache(maxsize=4)
def pack_presence(positions: Sequence[int], length: int) -> tuple[Sequence[range], list[int]]:
    """Ascending positions in a list of this length: as runs, and as the inverse of `ListLayout.present`.

    Remembered, because the forms of one history mostly keep the same positions.
    """
    runs, presence = [], [0]
    start = stop = 0
    for position in positions:
        if position != stop:
            runs.append(range(start, stop))
            presence[-1:] = (stop - start, position - stop, 0)
            start = position
        stop = position + 1
    runs.append(range(start, stop))
    presence[-1] = stop - start
    return tuple(filter(None, runs)), presence if stop == length else [*presence, length - stop]


def encode(layout: Layout, ledger: str) -> str:
    body = msgspec.json.encode(layout)
    if len(body) > _MAX_BYTES or _spacing_bytes(layout) > _MAX_BYTES:
        raise LayoutError("the layout would be too large to read back")
    deflater = _DEFLATER.copy()
    packed = _checksum(body, ledger) + deflater.compress(body) + deflater.flush()
    return f"{VERSION}:{base64.urlsafe_b64encode(packed).rstrip(b'=').decode()}"


def decode(text: object, ledger: str) -> Layout:
    version, _, payload = str(text).partition(":")
    if version != VERSION:
        raise LayoutError("its layout is absent or of an unknown version")
    try:
        packed = base64.urlsafe_b64decode(payload + "==")
        body = zlib.decompressobj(wbits=-15, zdict=DICTIONARY).decompress(packed[4:], _MAX_BYTES)
        if packed[:4] != _checksum(body, ledger):
            raise ValueError("wrong checksum")
        layout = msgspec.json.decode(body, type=Layout)
        _check(layout)
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError) as error:
        raise LayoutError("its layout is damaged or claims an absurd size") from error
    return layout


def _checksum(body: bytes, ledger: str) -> bytes:
    # It covers the ledger id too: a redactor that rewrote ids alike would otherwise merge conversations.
    return zlib.crc32(ledger.encode() + body).to_bytes(4, "big")


def _spacing_bytes(layout: Layout) -> int:
    return sum([len(gap) * count for entry in layout.lists for gap, count in entry.spacing])


def _check(layout: Layout) -> None:
    if sum(entry.length for entry in layout.lists) > MAX_ITEMS:
        raise ValueError("too many items")
    if _spacing_bytes(layout) > _MAX_BYTES:
        raise ValueError("too much spacing")
    if len({entry.address for entry in layout.lists}) != len(layout.lists):
        raise ValueError("a list is named twice")
    for entry in layout.lists:
        _check_distinct(entry.numbers, entry.length)
        if entry.indices:
            _check_distinct(entry.indices, entry.length)
        if entry.times and len(entry.times) != entry.length:
            raise ValueError("wrong number of times")
        if entry.spacing:
            _check_spacing(entry.spacing, entry.length)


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
