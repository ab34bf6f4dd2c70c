"""Lay out what changed from one call to the next."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, takewhile, zip_longest
from typing import Any

from freshspan.conventions.calls import PER_CALL_SETTINGS
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.model import Message, Prompt
from freshspan.prompts.values import dumps
from freshspan.prompts.wording import counted
from freshspan.prompts.writing.display import (
    INDENT,
    Line,
    Look,
    content,
    gap,
    number_range,
    numbers_of,
    reply,
    title,
)
from freshspan.prompts.writing.matching import AnchoredMatcher

_LOOKS: dict[str, Look] = {"+": "added", "-": "removed"}
_CONTEXT_LINES = 2


def changes(before: Call, after: Call, number: int | None) -> Iterator[Line]:
    """`number` is the place of `before` in the conversation."""
    name = f"call {number}, " if number else ""
    yield Line(f"changes since {name}span {before.span_id}", "quiet")
    if before.lacks_messages:
        yield Line("that call is incomplete, so what it lacks may show as added", "warning")
    yield from _settings(_settings_of(before.prompt), _settings_of(after.prompt))
    for old, new in zip_longest(before.prompt.instructions, after.prompt.instructions):
        if old != new:
            yield from _changed("[instructions]", old, new)
    yield from _HistoryChanges(before, after).lines()
    yield from reply(after)


def _settings_of(prompt: Prompt) -> dict[str, Any]:
    return {
        "model": prompt.model,
        **{name: value for name, value in prompt.parameters.items() if name not in PER_CALL_SETTINGS},
        **{f"tool {tool.name}": tool.value for tool in prompt.tools if not tool.is_gap},
    }


def _settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Line]:
    changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    if changed:
        yield Line()
    for name in changed:
        for sign, settings in (("-", old), ("+", new)):
            if name in settings:
                value = dumps(settings[name])
                yield Line(f"{sign} {name}: {value}", _LOOKS[sign])


class _HistoryChanges:
    def __init__(self, before: Call, after: Call) -> None:
        # Where the provider holds the history, a request only adds to it.
        self._old = () if after.prompt.adds_to_held else before.prompt.messages
        self._new = after.prompt.messages
        self._old_numbers, self._numbers = numbers_of(before), numbers_of(after)
        self._gaps = after.gaps

    def lines(self) -> Iterator[Line]:
        for is_same, was, now in _stretches(self._old, self._new):
            if is_same:
                yield from self._unchanged(now)
            elif [self._old[index].role for index in was] == [self._new[index].role for index in now]:
                yield from self._edited(was, now)
            else:
                yield from self._replaced(was, now)
        yield from self._gap_before(len(self._new))

    def _unchanged(self, now: range) -> Iterator[Line]:
        numbers = self._numbers
        # A gap shifts the numbers after it, and so begins another run.
        for _, run in groupby(now, lambda index: numbers[index] - index):
            indices = list(run)
            yield from self._gap_before(indices[0])
            shown = number_range(numbers[indices[0]], numbers[indices[-1]])
            yield Line()
            yield Line(f"= {shown} {counted(len(indices), 'message')} unchanged", "quiet")

    def _edited(self, was: range, now: range) -> Iterator[Line]:
        for earlier, index in zip(was, now, strict=True):
            yield from self._gap_before(index)
            yield from _changed(self._title(index), self._old[earlier], self._new[index])

    def _replaced(self, was: range, now: range) -> Iterator[Line]:
        # What this call lacks may be just what seems to have gone.
        if now.start not in self._gaps and now.stop not in self._gaps:
            for earlier in was:
                message = self._old[earlier]
                yield from _changed(title(self._old_numbers[earlier], message), message, None)
        for index in now:
            yield from self._gap_before(index)
            yield from _changed(self._title(index), None, self._new[index])

    def _title(self, index: int) -> str:
        return title(self._numbers[index], self._new[index])

    def _gap_before(self, index: int) -> Iterator[Line]:
        if count := self._gaps.get(index):
            yield from gap(self._numbers[index - 1] + 1 if index else 1, count)


def _stretches(old: Sequence[Message], new: Sequence[Message]) -> Iterator[tuple[bool, range, range]]:
    """Stretches of the two histories, each either the same in both or different."""
    start = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
    yield True, range(start), range(start)
    in_old, in_new = range(start, len(old)), range(start, len(new))
    for tag, old_start, old_end, new_start, new_end in AnchoredMatcher(
        old[start:], new[start:]
    ).get_opcodes():
        yield tag == "equal", in_old[old_start:old_end], in_new[new_start:new_end]


def _changed(heading: str, old: Message | None, new: Message | None) -> Iterator[Line]:
    yield Line()
    if old and new:
        yield Line(f"~ {heading}", "heading")
        yield from _changed_lines(list(content(old.parts)), list(content(new.parts)))
    elif message := old or new:
        sign = "-" if old else "+"
        yield Line(f"{sign} {heading}", _LOOKS[sign])
        yield from (_signed(sign, line) for line in content(message.parts))


def _changed_lines(old: list[str], new: list[str]) -> Iterator[Line]:
    for number, hunk in enumerate(AnchoredMatcher(old, new).get_grouped_opcodes(_CONTEXT_LINES)):
        if number:
            yield Line(f"  {INDENT}...", "quiet")
        for tag, old_start, old_end, new_start, new_end in hunk:
            if tag == "equal":
                yield from (_signed(" ", line) for line in old[old_start:old_end])
            else:
                yield from (_signed("-", line) for line in old[old_start:old_end])
                yield from (_signed("+", line) for line in new[new_start:new_end])


def _signed(sign: str, line: str) -> Line:
    return Line(f"{sign} {INDENT}{line}" if line else sign, _LOOKS.get(sign, "plain"))
