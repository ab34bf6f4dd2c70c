"""Lay out what changed from one call to the next."""

import difflib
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

_LOOKS: dict[str, Look] = {"+": "added", "-": "removed"}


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
    yield from _history(before, after)
    yield from reply(after)


def _settings_of(prompt: Prompt) -> dict[str, Any]:
    return {
        "model": prompt.model,
        **{name: value for name, value in prompt.parameters.items() if name not in PER_CALL_SETTINGS},
        **{f"tool {tool.name}": tool.value for tool in prompt.tools},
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


def _history(before: Call, after: Call) -> Iterator[Line]:
    # Where the provider holds the history, a request only adds to it.
    old, new = () if after.prompt.adds_to_held else before.prompt.messages, after.prompt.messages
    old_numbers, numbers = numbers_of(before), numbers_of(after)
    gaps = dict(after.gaps)

    def gap_before(index: int) -> Iterator[Line]:
        if count := gaps.pop(index, 0):
            yield from gap(numbers[index - 1] + 1 if index else 1, count)

    for same, was, now in _stretches(old, new):
        if same:
            for _, run in groupby(now, lambda index: numbers[index] - index):
                indices = list(run)
                yield from gap_before(indices[0])
                shown = number_range(numbers[indices[0]], numbers[indices[-1]])
                yield from (Line(), Line(f"= {shown} {counted(len(indices), 'message')} unchanged", "quiet"))
        elif [old[index].role for index in was] == [new[index].role for index in now]:
            for earlier, index in zip(was, now, strict=True):
                yield from gap_before(index)
                yield from _changed(title(numbers[index], new[index]), old[earlier], new[index])
        else:
            # What this call lacks may be just what seems to have gone.
            if now.start not in after.gaps and now.stop not in after.gaps:
                for earlier in was:
                    yield from _changed(title(old_numbers[earlier], old[earlier]), old[earlier], None)
            for index in now:
                yield from gap_before(index)
                yield from _changed(title(numbers[index], new[index]), None, new[index])
    yield from gap_before(len(new))


def _stretches(old: Sequence[Message], new: Sequence[Message]) -> Iterator[tuple[bool, range, range]]:
    """Stretches of the two histories, each either the same in both or different."""
    start = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False)))
    yield True, range(start), range(start)
    for tag, a, b, c, d in difflib.SequenceMatcher(None, old[start:], new[start:]).get_opcodes():
        yield tag == "equal", range(start + a, start + b), range(start + c, start + d)


def _changed(heading: str, old: Message | None, new: Message | None) -> Iterator[Line]:
    yield Line()
    if old and new:
        yield Line(f"~ {heading}", "heading")
        versions = list(content(old.parts)), list(content(new.parts))
        for line in list(difflib.unified_diff(*versions, n=2, lineterm=""))[3:]:
            yield Line(f"  {INDENT}...", "quiet") if line[0] == "@" else _signed(line[0], line[1:])
    elif message := old or new:
        sign = "-" if old else "+"
        yield Line(f"{sign} {heading}", _LOOKS[sign])
        yield from (_signed(sign, line) for line in content(message.parts))


def _signed(sign: str, line: str) -> Line:
    return Line(f"{sign} {INDENT}{line}" if line else sign, _LOOKS.get(sign, "plain"))
