"""Group the lines of a text by their content, so that an insertion shifts no other group."""

from zlib import crc32

_MEAN_BYTES = 300
_BLANK_LINES = (b"\n", b"\r\n", b"\\n")


def group_ends(lines: list[bytes], text: bytes) -> list[int]:
    """For each group, how many lines stand before its end."""
    ends = [
        at
        for at, line in enumerate(lines, 1)
        if crc32(line) % _MEAN_BYTES < len(line) or line in _BLANK_LINES
    ]
    if b"-----BEGIN" in text:
        # Half of a key would no longer be recognised by a redactor downstream.
        inside = _inside_keys(lines)
        ends = [at for at in ends if not inside[at - 1]]
    return ends if ends[-1:] == [len(lines)] else [*ends, len(lines)]


def _inside_keys(lines: list[bytes]) -> list[bool]:
    """For each line, whether a `-----BEGIN` block is open at its end."""
    inside, is_open = [], False
    for line in lines:
        begin, end = line.rfind(b"-----BEGIN"), line.rfind(b"-----END")
        is_open = is_open if begin == end else begin > end
        inside.append(is_open)
    return inside
