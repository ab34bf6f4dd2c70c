"""Which messages of a history a stale span keeps. Pure functions of roles and sizes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, islice, takewhile

from msgspec import Struct

from freshspan.conventions.roles import ASSISTANT, INSTRUCTION, OPAQUE, TOOL, USER
from freshspan.layout.outline import Outline

# These spell roles as the letters of `freshspan.conventions.roles`.
#: Assistant messages (the Responses API writes one reply as several), then their results, with any
#: reminders that sit between.
_STEP = re.compile(r"A+(?:[^AT]*T)+")
_ASSISTANT_RUN = re.compile(r"A+")
#: Read backwards: a user message that follows an assistant message or opens the history.
_TURN_START_REVERSED = re.compile(r"UI*(?:A|$)")


class TurnLimits(Struct):
    """The options `turns` and `max_turn_bytes`."""

    turns: int
    max_bytes: int | None


class Cut(Struct):
    """A window: the leading instructions, the `pinned` messages, and everything from `start` on."""

    start: int
    pinned: tuple[int, ...] = ()


def step_at(roles: str, position: int) -> range:
    """The messages that are kept or omitted together with this one: its step, or itself alone."""
    reply = roles.rfind(ASSISTANT, 0, position + 1)
    if reply >= 0:
        while reply and roles[reply - 1] == ASSISTANT:
            reply -= 1
        if (step := _STEP.match(roles, reply)) and position < step.end():
            return range(reply, step.end())
    return range(position, position + 1)


def steps_backwards(roles: str, start: int = 0) -> Iterator[range]:
    """The steps and lone messages that reach past `start`, newest first."""
    position = len(roles) - 1
    while position >= start:
        # Its results come later, so an assistant message that no step has claimed by now stands alone.
        step = step_at(roles, position) if roles[position] == TOOL else range(position, position + 1)
        yield step
        position = step.start - 1


def whole_steps(roles: str, positions: Iterable[int]) -> set[int]:
    kept: set[int] = set()
    last_result = roles.rfind(TOOL)
    for position in positions:
        if position > last_result:
            kept.add(position)
        elif position not in kept:
            kept.update(step_at(roles, position))
    return kept


def leading_instructions(roles: str) -> int:
    return len(roles) - len(roles.lstrip(INSTRUCTION))


def turn_cut(history: Outline, turns: int, max_bytes: int | None) -> Cut:
    """The last `turns` turns, less their oldest steps where they exceed `max_bytes`."""
    roles, sizes = history.roles, history.sizes
    starts = [len(roles) - 1 - m.start() for m in islice(_TURN_START_REVERSED.finditer(roles[::-1]), turns)]
    first = starts[-1] if len(starts) == turns else leading_instructions(roles)
    if max_bytes is None or sum(sizes[first:]) <= max_bytes:
        return Cut(first)
    fitting = len(list(takewhile(max_bytes.__ge__, accumulate(reversed(sizes[first:])))))
    # The newest step stays whatever its size: a call that shows no input does not read well.
    start = min(step_at(roles, len(roles) - 1 - fitting).stop, step_at(roles, len(roles) - 1).start)
    questions = {*starts[:1], *starts[-1:], roles.rfind(USER)}
    return Cut(start, tuple([at for at in questions if first <= at < start and sizes[at] <= max_bytes]))


def questions_and_last(roles: str) -> tuple[int, ...]:
    """Counted from the end: the last message, the latest user message, and the one that began the turn."""
    backwards = roles[::-1]
    start = _TURN_START_REVERSED.search(backwards)
    return -1, -1 - max(backwards.find(USER), 0), -1 - (start.start() if start else 0)


def is_opaque(roles: str) -> bool:
    return not roles.strip(OPAQUE)


def share_cut(cut: Cut, source: str, target: str) -> Cut | None:
    """The same cut in another form of the history, or None if these roles are not of the same history.

    Forms differ in length: one may hold the instructions, or split a message into its tool results.
    What they have in common is the replies, so positions are matched by counting those from the end.
    """
    if is_opaque(target) or target.endswith(source) or source.endswith(target):
        shift = len(target) - len(source)
        pinned = [at + shift for at in cut.pinned if at + shift >= 0]
        if shift == 0:
            pinned += range(leading_instructions(source))
        return Cut(max(cut.start + shift, 0), tuple(pinned))
    theirs, ours = _replies(source), _replies(target)
    if len(theirs) != len(ours):
        return None

    def match(position: int) -> int:
        index = next(i for i, reply in enumerate(theirs) if position < reply.stop)
        if position >= theirs[index].start:
            return min(ours[index].start + position - theirs[index].start, ours[index].stop - 1)
        after = ours[index - 1].stop if index else 0
        if source.find(source[position], theirs[index - 1].stop if index else 0) == position:
            found = target.find(source[position], after, ours[index].start)
        else:
            found = target.rfind(source[position], after, ours[index].start)
        return found if found >= 0 else min(ours[index].start, len(target) - 1)

    return Cut(match(min(cut.start, len(source) - 1)), tuple(map(match, cut.pinned)))


def _replies(roles: str) -> list[range]:
    """Each run of assistant messages, then an empty one that closes the list."""
    return [*(range(*run.span()) for run in _ASSISTANT_RUN.finditer(roles)), range(len(roles), len(roles))]


def turn_window(roles: str, cut: Cut) -> set[int]:
    edges = whole_steps(roles, [*cut.pinned, min(cut.start, len(roles) - 1)])
    return edges.union(range(leading_instructions(roles)), range(cut.start, len(roles)))


def delta_window(roles: str) -> set[int]:
    return whole_steps(roles, [len(roles) - 1])


def lossy_cut(roles: str) -> Cut:
    """NeMo Relay's rule: all instructions, and everything from the latest user message on."""
    start = roles.rfind(USER) if USER in roles else len(roles) - 1
    return Cut(start, tuple(match.start() for match in re.finditer(INSTRUCTION, roles[:start])))


def delta_windows(forms: Sequence[Outline], limits: TurnLimits) -> list[set[int]]:
    return [delta_window(form.roles) for form in forms]


def full_windows(forms: Sequence[Outline], limits: TurnLimits) -> list[set[int]]:
    return [set(range(len(form))) for form in forms]


def turn_windows(forms: Sequence[Outline], limits: TurnLimits) -> list[set[int]]:
    """The window of each form of a history. The last form that has roles is the one measured."""
    turns, max_bytes = limits.turns, limits.max_bytes
    for measured in reversed(forms):
        if not is_opaque(measured.roles):
            break
    else:
        measured = forms[-1]
    cut = turn_cut(measured, turns, max_bytes)
    usual = turn_window(measured.roles, cut)
    return [
        usual.copy()
        if form.roles == measured.roles
        else turn_window(
            form.roles, share_cut(cut, measured.roles, form.roles) or turn_cut(form, turns, max_bytes)
        )
        for form in forms
    ]


def lossy_windows(forms: Sequence[Outline], limits: TurnLimits) -> list[set[int]]:
    windows = []
    for form in forms:
        cut = lossy_cut(form.roles)
        if is_opaque(form.roles):
            cut = share_cut(lossy_cut(forms[0].roles), forms[0].roles, form.roles) or cut
        windows.append({*cut.pinned, *range(cut.start, len(form))})
    return windows
