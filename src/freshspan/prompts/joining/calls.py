"""A restored span's prompt, with what it lacks and where."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from msgspec import Struct

from freshspan.conventions import calls as keys
from freshspan.layout import Address
from freshspan.layout.attributes import BOOKKEEPING, FRESHNESS, OMITTED
from freshspan.layout.lists import events, flat
from freshspan.prompts.joining.dialogue import dialogue
from freshspan.prompts.joining.tree import CallSite
from freshspan.prompts.model import Message, Prompt, leading_instructions
from freshspan.prompts.reading.prompt import PromptReader
from freshspan.prompts.values import count_of, parsed
from freshspan.restoring import Restored
from freshspan.spans import Span

#: Items can be added to such a conversation, or deleted from it, without a model call.
UNVERIFIED = "the provider holds its conversation, which may have items that no span records"


class Call(Struct, dict=True):
    restored: Restored
    prompt: Prompt
    caller: CallSite
    #: When the last call of its tenant starts.
    tenant_ends: int = 0
    #: Why the prompt is incomplete, if it is. It holds no content.
    problem: str = ""
    #: For an index in `prompt.messages`, how many messages are missing before it.
    gaps: Mapping[int, int] = {}
    #: How many messages are missing from places that nothing records.
    unplaced: int = 0
    #: How many of the first messages the provider held. They come from the spans of earlier calls.
    held: int = 0

    @property
    def span(self) -> Span:
        return self.restored.span

    @property
    def span_id(self) -> str:
        return f"{self.span.span_id:016x}"

    @property
    def error(self) -> str | None:
        """What the span says of the call's failure, if it failed."""
        return None if self.span.error is None else self.span.error or "error"

    @property
    def is_hidden(self) -> bool:
        """Whether the instrumentor hid the prompt, or did not capture it."""
        return not self.prompt.messages and self.problem in ("", UNVERIFIED)

    @property
    def lacks_messages(self) -> bool:
        return self.problem not in ("", UNVERIFIED)

    @cached_property
    def dialogue(self) -> list[Message]:
        return dialogue(self.prompt)

    def describe(self) -> str:
        """One line on an incomplete call."""
        return self.restored.describe() if self.restored.missing else f"span {self.span_id}: {self.problem}"


def read_call(stored: Span, restored: Restored, caller: CallSite, reader: PromptReader) -> Call:
    group = restored.ledger or caller.tenant
    try:
        prompt = reader.read(restored.span, group, partial(_lacks, restored) if restored.missing else None)
    except RecursionError:
        prompt = Prompt(unreadable="it is nested too deeply to be read")
    call = Call(restored, prompt, caller, problem=restored.reason)
    if not restored.missing:
        call.problem = _cut_by_limits(restored.span, prompt) or prompt.unreadable
        call.problem = call.problem or (UNVERIFIED if prompt.conversation_id else "")
    elif prompt.address and (state := restored.lists.get(prompt.address)):
        gaps, earlier = Counter[int](), 0
        for run in state.gaps.runs:
            gaps[run.start - earlier] += len(run)
            earlier += len(run)
        call.gaps = gaps
    elif stored.attributes.keys() & BOOKKEEPING == {FRESHNESS, OMITTED}:
        # The lossy window records no layout, and always cuts after the instructions.
        call.gaps = {len(leading_instructions(prompt.messages)): restored.missing}
    elif count_of(stored.attributes.get(OMITTED)) != 0 and not restored.with_holes:
        # A damaged span counts as missing one, even if it says that it omitted nothing.
        call.unplaced = restored.missing
    return call


def _lacks(restored: Restored, address: Address) -> bool:
    if any(f"{name}.".startswith(f"{address.attribute}.") for name in restored.with_holes):
        return True
    if state := restored.lists.get(address):
        return bool(state.gaps)
    # With no layout to go by, the count of what is missing holds for the flat list only.
    return bool(restored.lists) or address.codec != flat.CODEC


def _cut_by_limits(span: Span, prompt: Prompt) -> str:
    """What the SDK's limits took from the prompt before any exporter saw it."""
    codec = prompt.address.codec if prompt.address else None
    if codec == events.CODEC and span.dropped_events:
        return f"the SDK's count limit dropped {span.dropped_events} of its events"
    if codec not in (None, flat.CODEC):
        return ""
    if span.dropped_attributes:
        return f"the SDK's count limit dropped {span.dropped_attributes} of its attributes"
    for key in (*keys.REQUESTS, "gen_ai.input.messages"):
        text = span.attributes.get(key)
        if isinstance(text, str) and text.startswith(('{"', "[{")) and parsed(text) is text:
            # The limit is that text's length, so flat values that are shorter are whole.
            cut = (len(v) == len(text) for m in prompt.messages for v in _texts(m.value))
            if not prompt.messages or any(cut):
                return f"a length limit cut its {key}"
    return ""


def _texts(fields: Any) -> list[str]:
    return [v for v in fields.values() if isinstance(v, str)] if isinstance(fields, Mapping) else []
