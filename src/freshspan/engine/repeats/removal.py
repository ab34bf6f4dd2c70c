"""The second step: after the window, leave out whatever else on a span repeats."""

from msgspec import Struct

from freshspan.engine.repeats import syntax
from freshspan.engine.repeats.candidates import Candidate
from freshspan.engine.repeats.cutter import Cutter
from freshspan.engine.repeats.protection import Setting
from freshspan.engine.repeats.tally import Tally
from freshspan.layout import Layout, TextLayout
from freshspan.layout.attributes import STALE
from freshspan.layout.pieces import MAX_TEXT_BYTES
from freshspan.layout.pieces.shapes import GIVEN, GROUP, KEPT
from freshspan.layout.runs import MAX_ITEMS, pack_numbers
from freshspan.spans import Changes

_MAX_TRIES = 4
#: How the shape of a text begins that is never split, however deep its brackets go.
_GIVEN_WHOLE = GIVEN + GROUP


class Removal(Struct):
    """The repeats that a span leaves out."""

    changes: Changes
    texts: list[TextLayout]
    tally: Tally
    saved: int

    def describe(self, described: Layout, events: int) -> Layout:
        described.texts, described.pieces = self.texts, pack_numbers(self.tally.numbers)
        if events and any(text.event >= 0 for text in self.texts):
            described.events = events
        return described


def remove_repeats(
    candidates: list[Candidate], tally: Tally, setting: Setting, is_catch_up: bool
) -> Removal | None:
    """None if the span has nothing to give or take, or is past the format's limits.

    The messages of a catch-up are there to mend a loss, and so must rely on no earlier request.
    """
    if not candidates or sum([len(each[-1]) for each in candidates]) > MAX_TEXT_BYTES:
        return None
    for _ in range(_MAX_TRIES):
        try:
            return _cut_all(candidates, tally, setting, is_catch_up)
        except _Uncuttable as error:
            del candidates[error.args[0]]
            tally.reset()
    return None


class _Uncuttable(Exception):
    """The candidate at this index uses a member's name twice, or is nested too deeply."""


def _cut_all(
    candidates: list[Candidate], tally: Tally, setting: Setting, is_catch_up: bool
) -> Removal | None:
    cutter, is_stale, layouts, saved = Cutter(tally, setting.window), setting.freshness == STALE, [], 0
    changes: Changes = {}
    for at, (level, treatment, event, key, text) in enumerate(candidates):
        tally.begin_text(
            level, is_catch_up and treatment.has_messages, is_stale and treatment.has_only_messages
        )
        try:
            cut, shape = cutter.attribute(text, treatment.rule, treatment.has_list)
        except ValueError:
            raise _Uncuttable(at) from None
        if shape == KEPT:
            continue
        if not shape.startswith(_GIVEN_WHOLE) and syntax.is_too_deep(cut):
            raise _Uncuttable(at)
        layouts.append(TextLayout(key, shape, event))
        if cut is not text:
            changes.setdefault(event, {})[key] = cut.decode()
            saved += len(text) - len(cut)
    if not layouts or len(tally.numbers) > MAX_ITEMS:
        return None
    return Removal(changes, layouts, tally, saved)
