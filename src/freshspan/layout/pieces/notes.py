"""What stands in the place of text that was left out."""

import re

START = "[freshspan: "
EMPTY_OBJECT = b"{}"

_NOTE = re.compile(rb"\[freshspan: [0-9]+ [kM]?B omitted\]")


def note(size: int) -> bytes:
    if size < 1000:
        return b"[freshspan: %d B omitted]" % size
    if size < 10**6:
        return b"[freshspan: %d kB omitted]" % round(size / 1000)
    return b"[freshspan: %d MB omitted]" % round(size / 10**6)


def is_object(text: bytes) -> bool:
    """Whether `{}` may stand for this text."""
    return text.lstrip().startswith(b"{") and text.rstrip().endswith(b"}")


def is_note(text: bytes) -> bool:
    return _NOTE.fullmatch(text) is not None
