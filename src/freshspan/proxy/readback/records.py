"""What reading back knows of a span, apart from its content."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct


class Fate(Enum):
    AWAITED = auto()
    SEEN = auto()
    GIVEN_UP = auto()


class SpanRecord(Struct, eq=False, gc=False):
    """One copy of a span that the backend has acknowledged."""

    trace_id: bytes
    span_id: bytes
    #: The `freshspan.pool` that this proxy gave it, or "". It tells our copy from one that another bounded.
    pool: str
    #: Where Phoenix should file it or, once it is seen, where it was.
    project: str
    fate: Fate = Fate.AWAITED


class Sighting(NamedTuple):
    """The backend has a span with this record's ids."""

    record: SpanRecord
    project: str
    #: False if readers may get a copy that another proxy bounded, so that nothing can rely on ours.
    is_our_copy: bool = True
