"""A restored span's prompt, with what it lacks and where."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from freshspan.layout import Address
from freshspan.layout.attributes import BOOKKEEPING, FRESHNESS, OMITTED
from freshspan.layout.lists import events, flat
from freshspan.prompts.model import Prompt, leading_instructions
from freshspan.prompts.spans import read_prompt
from freshspan.prompts.values import count_of, parsed
from freshspan.restoring import Archive, Restored
from freshspan.spans import Span


@dataclass(frozen=True)
class Call:
    restored: Restored
    prompt: Prompt
    #: For an index in `prompt.messages`, how many messages are missing before it.
    gaps: Mapping[int, int] = field(default_factory=dict)
    #: Why the prompt is incomplete, if it is. It holds no content.
    problem: str = ""
    #: How many messages are missing from places that nothing records.
    unplaced: int = 0

    @property
    def span_id(self) -> str:
        return f"{self.restored.span.span_id:016x}"

    @property
    def error(self) -> str | None:
        """What the span says of the call's failure, if it failed."""
        error = self.restored.span.error
        return None if error is None else error or "error"

    @property
    def numbers(self) -> list[int]:
        """Each message's number in the whole history, from 1."""
        numbers, number = [], 0
        for index in range(len(self.prompt.messages)):
            number += 1 + self.gaps.get(index, 0)
            numbers.append(number)
        return numbers

    @property
    def carried(self) -> set[int]:
        """The numbers of the messages that the stored span holds itself."""
        state = self.restored.lists.get(self.prompt.address) if self.prompt.address else None
        return {position + 1 for position in state.carried} if state else set(self.numbers)

    def describe(self) -> str:
        """One line on an incomplete call."""
        return self.restored.describe() if self.restored.missing else f"span {self.span_id}: {self.problem}"


def restore_call(stored: Span, archive: Archive) -> Call:
    restored = archive.restore(stored)

    def lacks(address: Address) -> bool:
        if state := restored.lists.get(address):
            return bool(state.gaps)
        # With no layout to go by, the count of what is missing holds for the flat list only.
        return bool(restored.missing) and (bool(restored.lists) or address.codec != flat.CODEC)

    prompt = read_prompt(restored.span, lacks)
    if not restored.missing:
        return Call(restored, prompt, {}, _cut_by_limits(restored, prompt) or prompt.unreadable)
    state = restored.lists.get(prompt.address) if prompt.address else None
    if state is None:
        attributes = stored.attributes
        if attributes.keys() & BOOKKEEPING == {FRESHNESS, OMITTED}:
            # The lossy window records no layout, and always cuts after the instructions.
            opening = len(leading_instructions(prompt.messages))
            return Call(restored, prompt, {opening: restored.missing}, restored.reason)
        # A damaged span counts as missing one, even if it says that it omitted nothing.
        omits = count_of(attributes.get(OMITTED)) != 0
        return Call(restored, prompt, {}, restored.reason, restored.missing if omits else 0)
    gaps, earlier = Counter[int](), 0
    for run in state.gaps.runs:
        gaps[run.start - earlier] += len(run)
        earlier += len(run)
    return Call(restored, prompt, gaps, restored.reason)


def _cut_by_limits(restored: Restored, prompt: Prompt) -> str:
    """What the SDK's limits took from the prompt before any exporter saw it."""
    span, codec = restored.span, prompt.address.codec if prompt.address else None
    if codec == events.CODEC and span.dropped_events:
        return f"the SDK's count limit dropped {span.dropped_events} of its events"
    if codec not in (None, flat.CODEC):
        return ""
    if span.dropped_attributes:
        return f"the SDK's count limit dropped {span.dropped_attributes} of its attributes"
    for key in ("input.value", "gen_ai.input.messages"):
        text = span.attributes.get(key)
        if isinstance(text, str) and text.startswith(('{"', "[{")) and parsed(text) is text:
            # The limit is that text's length, so flat values that are shorter are whole.
            cut = (len(v) == len(text) for m in prompt.messages for v in _texts(m.value))
            if not prompt.messages or any(cut):
                return f"a length limit cut its {key}"
    return ""


def _texts(fields: Any) -> list[str]:
    return [v for v in fields.values() if isinstance(v, str)] if isinstance(fields, Mapping) else []
