"""What stands in the place of text that was left out."""

import re

START = "[freshspan: "
#: What a repeated object becomes, or a further copy of the tools.
EMPTY_VALUES = (b"{}", b"[]")

_NOTE = re.compile(rb"\[freshspan: [0-9]+ [kM]?B omitted\]")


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
