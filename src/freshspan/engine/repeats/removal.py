"""Run the cutter over the texts of one span."""

from collections.abc import Callable

from msgspec import Struct

from freshspan.engine.repeats import syntax
from freshspan.engine.repeats.candidates import Candidate
from freshspan.engine.repeats.cutter import Cutter
from freshspan.engine.repeats.policy import RepeatPolicy
from freshspan.engine.repeats.tally import Tally
from freshspan.layout import Layout, TextLayout
from freshspan.layout.pieces import MAX_TEXT_BYTES
from freshspan.layout.pieces.shapes import GIVEN, GROUP, KEPT
from freshspan.layout.runs import MAX_ITEMS, pack_numbers
from freshspan.spans import ON_SPAN, Changes

#: How often a span is tried, each time without one more text that could not be cut.
_MAX_TRIES = 4
#: How the shape of a text begins that is never split, however deep its brackets go.
_GIVEN_WHOLE = GIVEN + GROUP


class Removal(Struct):
    """The repeats that a span leaves out."""

    tally: Tally
    changes: Changes = {}
    texts: list[TextLayout] = []
    saved: int = 0

    def describe(self, described: Layout, events: int) -> None:
        described.texts = self.texts
        described.pieces = pack_numbers(self.tally.numbers)
        if any(text.event != ON_SPAN for text in self.texts):
            described.events = events


class _Uncuttable(Exception):
    """A text uses a member's name twice, or is nested too deeply."""

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate


def remove_repeats(
    candidates: list[Candidate],
    new_tally: Callable[[], Tally],
    policy: RepeatPolicy,
    *,
    is_stale: bool = False,
    is_catch_up: bool = False,
) -> Removal | None:
    """None if the span has nothing to give or take, or is past the format's limits."""
    if not candidates or sum(len(candidate.text) for candidate in candidates) > MAX_TEXT_BYTES:
        return None
    for _ in range(_MAX_TRIES):
        removal = Removal(new_tally())
        try:
            for candidate in candidates:
                treatment = candidate.treatment
                removal.tally.begin_text(
                    candidate.key,
                    treatment.level,
                    # The messages of a catch-up are there to mend a loss.
                    stands_alone=is_catch_up and treatment.has_messages,
                    in_ledger=is_stale and treatment.has_only_messages,
                )
                _cut(candidate, policy, removal)
        except _Uncuttable as error:
            # The tally has counted a part of that text, so it cannot be used.
            candidates = [candidate for candidate in candidates if candidate is not error.candidate]
            continue
        return removal if removal.texts and len(removal.tally.numbers) <= MAX_ITEMS else None
    return None


def _cut(candidate: Candidate, policy: RepeatPolicy, removal: Removal) -> None:
    text, treatment = candidate.text, candidate.treatment
    try:
        stored, shape = Cutter(removal.tally, policy).attribute(text, treatment.rule, treatment.has_list)
    except ValueError:
        raise _Uncuttable(candidate) from None
    if shape == KEPT:
        return
    if not shape.startswith(_GIVEN_WHOLE) and syntax.is_too_deep(stored):
        raise _Uncuttable(candidate)
    removal.texts.append(TextLayout(candidate.key, shape, candidate.event))
    if stored is not text:
        removal.changes.setdefault(candidate.event, {})[candidate.key] = stored.decode()
        removal.saved += len(text) - len(stored)
