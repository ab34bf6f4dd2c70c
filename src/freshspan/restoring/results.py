"""What `restore` says of a span."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from msgspec import structs

from freshspan.layout import Address
from freshspan.layout.attributes import BOOKKEEPING, MISSING, REASON, UNORDERED
from freshspan.restoring.positions import Positions
from freshspan.spans import Origin, Span

_LISTED_RUNS = 20


class ListState(NamedTuple):
    """How one list of a span was restored. Positions count in the original list."""

    length: int
    #: The items that the bounded span carried itself.
    carried: Sequence[int]
    #: The items that could not be found. The restored list has all the others, in order. One of tools or
    #: instructions also has an item for each gap's note.
    gaps: Positions


@dataclass(frozen=True)
class Restored:
    """A span as far as it could be rebuilt, and what it lacks."""

    span: Span
    #: How many messages, tools, instructions and parts of values it lacks. 0 only if it is whole.
    missing: int = 0
    reason: str = ""
    ledger: str | None = None
    call: int | None = None
    #: The calls of its ledger up to this one that are absent or damaged, if it is incomplete.
    missing_calls: Sequence[range] = ()
    #: Its lists, the flat history first. One that disagrees with the layout is not among them.
    lists: Mapping[Address, ListState] = field(default_factory=dict)
    #: The attributes, its own or its events', in which holes remain.
    with_holes: frozenset[str] = frozenset()
    #: How many of `missing` are whole messages.
    missing_messages: int = 0
    #: The trace id and span id of each holder of shared instructions or tools that it lacks.
    missing_holders: Sequence[tuple[int, int]] = ()
    #: Whether nothing was put back, because the span would have grown too large.
    is_too_large: bool = False

    def describe(self) -> str:
        """One line on an incomplete span, with no content."""
        line = f"span {self.span.span_id:016x}"
        if self.ledger:
            line += f" (call {self.call} of ledger {self.ledger})"
        line += f": {self.reason}"
        if self.missing_calls:
            line += f"; missing or damaged calls: {_listed(self.missing_calls)}"
        return line


def _listed(runs: Sequence[range]) -> str:
    listed = [f"{run[0]}" if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:_LISTED_RUNS]]
    if len(runs) > _LISTED_RUNS:
        listed.append("...")
    return ", ".join(listed)


def finished(span: Span, missing: int) -> Span:
    """The span without freshspan's attributes, but with the count of what it lacks."""
    attributes = dict(span.attributes)
    for key in (*BOOKKEEPING, UNORDERED, MISSING, REASON):
        attributes.pop(key, None)
    if missing:
        attributes[MISSING] = missing
    return span.with_content(attributes, span.events)


class MissingSpansError(LookupError):
    """Some spans cannot be rebuilt from the ones given.

    Attributes:
        incomplete: Those spans, each with what could be found and what is missing.
        span_ids: Their ids, in hexadecimal.
        missing_calls: For each ledger, the ranges of call numbers that are absent or damaged.
    """

    def __init__(self, incomplete: Sequence[Restored]) -> None:
        self.incomplete = incomplete
        self.span_ids = [f"{each.span.span_id:016x}" for each in incomplete]
        by_call = sorted(incomplete, key=lambda each: each.call or 0)
        self.missing_calls = {each.ledger: each.missing_calls for each in by_call if each.ledger}
        lines = [each.describe() for each in incomplete[:10]]
        if len(incomplete) > len(lines):
            lines.append(f"and {len(incomplete) - len(lines)} more")
        heading = f"{len(incomplete)} span(s) cannot be restored whole (partial=True returns what there is):"
        super().__init__("\n  ".join([heading, *lines]))

    def __reduce__(self) -> tuple[object, ...]:
        """The adapter's objects stay behind: the SDK's hold locks."""
        return type(self), ([replace(each, span=_bare(each.span)) for each in self.incomplete],)


def _bare(span: Span) -> Span:
    bare = structs.replace(span, origin=Origin(span.origin.resource), original=None)
    return bare.with_content(dict(span.attributes), span.events)
