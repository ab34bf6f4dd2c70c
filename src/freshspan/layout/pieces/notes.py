"""What stands in the place of text that is not there.

Export says `omitted` of what it left out. Restoring says `missing` of what it could not put back.
"""

import re

START = "[freshspan: "
#: What a repeated object becomes, or a further copy of the tools.
EMPTY_VALUES = (b"{}", b"[]")

_NOTE = re.compile(rb"\[freshspan: [0-9]+ [kM]?B omitted\]")
_NOTE_IN_TEXT = re.compile(_NOTE.pattern.decode())
_GAP_NOTE = re.compile(r"\[freshspan: [0-9A-Za-z ]{1,40} missing\]")


def note(size: int) -> bytes:
    if size < 1000:
        return b"[freshspan: %d B omitted]" % size
    if size < 10**6:
        return b"[freshspan: %d kB omitted]" % round(size / 1000)
    return b"[freshspan: %d MB omitted]" % round(size / 10**6)


def emptied(text: bytes) -> bytes:
    """The text's first and last byte, which for an object or an array make one of `EMPTY_VALUES`."""
    return text[:1] + text[-1:]


def is_note(text: bytes) -> bool:
    return _NOTE.fullmatch(text) is not None


def gap_note(what: str) -> str:
    """For example, `[freshspan: 3 items missing]`. No kind of string has to escape any part of it."""
    return f"{START}{what} missing]"


def has_gap_note(text: str) -> bool:
    return _GAP_NOTE.search(text) is not None


def as_gap_notes(text: str) -> tuple[str, int]:
    """The text with each `12 kB omitted` turned into `12 kB missing`, and how many there were."""
    return _NOTE_IN_TEXT.subn(lambda found: found[0].replace("omitted", "missing"), text)
