"""Notice members that have changed places in an object of layout 2.

That layout counts an object's members as they stood. If a step downstream sorts them, one string is given
under another's number, or a note asks for another's text. But a note tells the size of its text. So a piece
of the wrong size is refused, if the right size is that of a neighbour with which it could have been swapped.
A wrong size alone proves nothing: a mask changes it too.
"""

from typing import NamedTuple

from freshspan.layout.pieces import notes, quoting
from freshspan.layout.pieces.splitting import Split

#: Sizes, each written as the note for a text of that size.
Sizes = frozenset[bytes]

NO_SIZES: Sizes = frozenset()


class Neighbours(NamedTuple):
    """The sizes of an object's strings: of those that are there, and of those that notes stand for."""

    texts: Sizes
    noted: Sizes


def neighbours_in(members: Split) -> Neighbours | None:
    """None unless the object may have been sorted into this order."""
    strings = [bytes(child) for child in members.children if bytes(memoryview(child)[:1]) == b'"']
    if len(strings) < 2 or not _is_sorted([name.encode() for name in members.names]):
        return None
    texts = {quoting.unquote(quoting.JSON, string) for string in strings}
    noted = frozenset(filter(notes.is_note, texts))
    return Neighbours(frozenset(notes.note(len(text)) for text in texts - noted), noted)


def is_swapped(note: bytes, beside_note: Sizes, piece: bytes, beside_piece: Sizes) -> bool:
    """`beside_note` are the other notes in the note's object, and `beside_piece` the texts in the piece's."""
    size = notes.note(len(piece))
    return size != note and (note in beside_piece or size in beside_note or notes.is_note(piece))


def _is_sorted(names: list[bytes]) -> bool:
    """As Go and Python sort names, or as Postgres does, which puts shorter ones first."""
    return names in (sorted(names), sorted(names, key=lambda name: (len(name), name)))
