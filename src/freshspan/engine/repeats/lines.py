"""Leave out runs of lines that repeat. Lines are grouped by content, so an insertion shifts nothing."""

from itertools import groupby, pairwise
from zlib import crc32

from freshspan.engine.repeats.rules import Rule
from freshspan.engine.repeats.tally import Tally
from freshspan.layout.pieces import notes, shapes, splitting
from freshspan.layout.pieces.shapes import DROPPED, GIVEN, KEPT, NOTE

KEY_BEGINS = b"-----BEGIN"

_MEAN_BYTES = 300
_BLANK_LINES = (b"\n", b"\r\n", b"\\n")


def cut_lines(text: bytes, tally: Tally, rule: Rule, min_bytes: int) -> tuple[bytes, str]:
    """The text as it is to be stored, and its shape."""
    lines = splitting.split_lines(text)
    bounds = list(pairwise([0, *_group_ends(lines, text)]))
    if len(bounds) < 2:
        return text, KEPT
    groups = [b"".join(lines[start:end]) for start, end in bounds]
    digests = [tally.digest(group) for group in groups]
    pieces = [tally.find(digest) for digest in digests]
    repeats = [piece is not None and tally.may_take(piece, rule.text) for piece in pieces]
    parts, signs = [], []
    for is_repeat, run in groupby(range(len(groups)), key=repeats.__getitem__):
        positions = list(run)
        stretch = b"".join(groups[positions[0] : positions[-1] + 1])
        if is_repeat and len(stretch) >= min_bytes:
            tally.take_run([pieces[at] for at in positions], [groups[at] for at in positions])
            parts.append(notes.note(len(stretch)) + splitting.line_end(stretch))
            signs += [NOTE, *[DROPPED] * (len(positions) - 1)]
            continue
        parts.append(stretch)
        for at in positions:
            # The last group of a growing text changes, and would interrupt the numbers.
            follows_on = 0 < at < len(groups) - 1
            tally.give(digests[at], rule, after=tally.find(digests[at - 1]) if follows_on else None)
            start, end = bounds[at]
            signs.append(GIVEN + shapes.lines(end - start))
    return b"".join(parts) if NOTE in signs else text, shapes.write(splitting.LINES, signs)


def _group_ends(lines: list[bytes], text: bytes) -> list[int]:
    """For each group, how many lines stand before its end.

    A blank line ends a group. Any other does so by the chance of its checksum, which grows with its length.
    So the same lines give the same groups in any text, of about `_MEAN_BYTES` each.
    """
    ends = [
        at
        for at, line in enumerate(lines, 1)
        if crc32(line) % _MEAN_BYTES < len(line) or line in _BLANK_LINES
    ]
    if KEY_BEGINS in text:
        # Half of a key would no longer be recognised by a redactor downstream.
        inside = inside_keys(lines)
        ends = [at for at in ends if not inside[at - 1]]
    return ends if ends[-1:] == [len(lines)] else [*ends, len(lines)]


def inside_keys(lines: list[bytes]) -> list[bool]:
    """For each line, whether a `-----BEGIN` block is open at its end."""
    inside, is_open = [], False
    for line in lines:
        begin, end = line.rfind(KEY_BEGINS), line.rfind(b"-----END")
        is_open = is_open if begin == end else begin > end
        inside.append(is_open)
    return inside
