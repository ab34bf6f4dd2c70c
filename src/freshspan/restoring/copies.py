"""Which copies of a piece or a message are worth keeping.

Copies differ only if something downstream has edited them. A new masking rule reaches only the spans that
are exported after it, so the newest copy is the one to use.
"""

from typing import Generic, TypeVar

from msgspec import Struct

#: When a copy was exported, as nearly as its span tells: the span's end, its start and its call number.
Stamp = tuple[int, int, int]

_MAX_COPIES = 8

Content = TypeVar("Content")


class StoredCopy(Struct, Generic[Content]):
    stamp: Stamp
    #: False if it has holes, which other spans may or may not fill.
    is_whole: bool
    content: Content


def keep(copies: list[StoredCopy[Content]], new: StoredCopy[Content]) -> None:
    """Add a copy to a list that has the newest first.

    A whole copy can always be used, so it ends the list: nothing older is ever needed.
    """
    if copies and copies[-1].is_whole and copies[-1].stamp >= new.stamp:
        return
    if new.is_whole:
        copies[:] = [*(copy for copy in copies if copy.stamp > new.stamp), new]
    elif new not in copies:
        copies.append(new)
        copies.sort(key=lambda copy: copy.stamp, reverse=True)
        if len(copies) > _MAX_COPIES:
            # The oldest stays, since it relies on the fewest other spans.
            del copies[-2]
