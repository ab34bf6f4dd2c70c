"""Which messages of a history a stale span keeps. These are pure functions of roles and sizes.

A history's roles are a string with one letter a message: I for instructions, U for the user, A for the
assistant and T for a tool's result. In `IUAUATT`, the current turn is `UATT`, and its one step is `ATT`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from msgspec import Struct

from freshspan.conventions.roles import ASSISTANT, INSTRUCTION, OPAQUE, TOOL, USER
from freshspan.layout.outline import Outline

#: Assistant messages (the Responses API writes one reply as several), then their results, with any
#: reminders that sit between.
_STEP = re.compile(r"A+(?:[^AT]*T)+")
_ASSISTANT_RUN = re.compile(r"A+")
#: Read backwards: a user message that follows an assistant message or opens the history.
_TURN_START_REVERSED = re.compile(r"UI*(?:A|$)")
#: A form that is not the measured one may exceed `max_turn_bytes` by this factor, as its framing differs.
_MAX_EXCESS = 2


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


def turn_cut(history: Outline, limits: TurnLimits) -> Cut:
    """The last turns, less their oldest steps where they exceed the limit on bytes."""
    roles, sizes, max_bytes = history.roles, history.sizes, limits.max_bytes
    last = len(roles) - 1
    starts = list(islice(_turn_starts_backwards(roles), limits.turns))
    first = starts[-1] if len(starts) == limits.turns else leading_instructions(roles)
    if max_bytes is None or sum(sizes[first:]) <= max_bytes:
        return Cut(first)

    newest_too_many, total = last, sizes[last]
    while total <= max_bytes:
        newest_too_many -= 1
        total += sizes[newest_too_many]
    # The newest step stays whatever its size: a call that shows no input does not read well.
    start = min(step_at(roles, newest_too_many).stop, step_at(roles, last).start)
    questions = {*starts[:1], *starts[-1:], roles.rfind(USER)}
    return Cut(start, tuple(at for at in questions if first <= at < start and sizes[at] <= max_bytes))


def _turn_starts_backwards(roles: str) -> Iterator[int]:
    for match in _TURN_START_REVERSED.finditer(roles[::-1]):
        yield len(roles) - 1 - match.start()


def questions_and_last(roles: str) -> tuple[int, ...]:
    """Counted from the end: the last message, the latest user message, and the one that began the turn."""
    last = len(roles) - 1
    latest_question = roles.rfind(USER) if USER in roles else last
    turn_start = next(_turn_starts_backwards(roles), last)
    return -1, latest_question - len(roles), turn_start - len(roles)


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
    if len(_replies(source)) != len(_replies(target)):
        return None
    start = _same_position(min(cut.start, len(source) - 1), source, target)
    return Cut(start, tuple(_same_position(at, source, target) for at in cut.pinned))


def _same_position(position: int, source: str, target: str) -> int:
    """Where a message of one form stands in another, which has as many replies."""
    source_replies, target_replies = _replies(source), _replies(target)
    index = next(index for index, reply in enumerate(source_replies) if position < reply.stop)
    source_reply, target_reply = source_replies[index], target_replies[index]
    if position >= source_reply.start:
        # It is a part of that reply.
        return min(target_reply.start + position - source_reply.start, target_reply.stop - 1)

    # It stands between that reply and the one before. It is the first of its role there, or counts as the
    # last.
    source_from = source_replies[index - 1].stop if index else 0
    target_from = target_replies[index - 1].stop if index else 0
    role = source[position]
    find = target.find if source.find(role, source_from) == position else target.rfind
    found = find(role, target_from, target_reply.start)
    return found if found >= 0 else min(target_reply.start, len(target) - 1)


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
    """The window of each form of a history. One form is measured, and the others are cut to match it.

    That is the last form that has roles, which is the request as it was sent. But another form may hold
    far more, such as screenshots that the request only refers to. Then that one is measured instead.
    """
    with_roles = [form for form in forms if not is_opaque(form.roles)] or [forms[-1]]
    windows = _turn_windows_by(with_roles[-1], forms, limits)
    if limits.max_bytes is None:
        return windows
    heaviest, most = None, _MAX_EXCESS * limits.max_bytes
    for form, positions in zip(forms, windows, strict=True):
        size = sum(form.sizes[at] for at in positions if form.roles[at] != INSTRUCTION)
        if size > most and not is_opaque(form.roles):
            heaviest, most = form, size
    if heaviest is None or heaviest is with_roles[-1]:
        return windows
    return _turn_windows_by(heaviest, forms, limits)


def _turn_windows_by(measured: Outline, forms: Sequence[Outline], limits: TurnLimits) -> list[set[int]]:
    cut = turn_cut(measured, limits)
    windows = []
    for form in forms:
        same_cut = cut if form.roles == measured.roles else share_cut(cut, measured.roles, form.roles)
        windows.append(turn_window(form.roles, same_cut or turn_cut(form, limits)))
    return windows


def lossy_windows(forms: Sequence[Outline], limits: TurnLimits) -> list[set[int]]:
    windows = []
    for form in forms:
        cut = lossy_cut(form.roles)
        if is_opaque(form.roles):
            cut = share_cut(lossy_cut(forms[0].roles), forms[0].roles, form.roles) or cut
        windows.append({*cut.pinned, *range(cut.start, len(form))})
    return windows
