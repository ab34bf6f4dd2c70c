"""A restored span's prompt, with what it lacks and where."""

from collections.abc import Collection, Mapping
from functools import cached_property, partial

from msgspec import Struct

from freshspan.layout import Address
from freshspan.layout.attributes import BOOKKEEPING, FRESHNESS, OMITTED
from freshspan.layout.lists import flat
from freshspan.prompts.joining.dialogue import dialogue
from freshspan.prompts.joining.limits import cut_by_limits
from freshspan.prompts.joining.tree import CallSite
from freshspan.prompts.joining.unrecorded import unrecorded
from freshspan.prompts.model import Message, Prompt, leading_instructions
from freshspan.prompts.reading.prompt import PromptReader
from freshspan.prompts.values import count_of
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
    #: How many of the first messages come from the spans of earlier calls, since its own lacks them.
    held: int = 0
    #: If it is incomplete, the same call with a note in each gap, for output that cannot mark one itself.
    with_notes: "Call | None" = None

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

    def missing_from(self, attributes: Collection[str]) -> int:
        """How many items the lists in these attributes lack. They are forms of one list, so not their sum."""
        states = [state for address, state in self.restored.lists.items() if address.attribute in attributes]
        return max((sum(map(len, state.gaps.runs)) for state in states), default=0)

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
        call.problem = cut_by_limits(restored.span, prompt) or prompt.unreadable
        if not call.problem and not prompt.adds_to_held:
            call.problem = unrecorded(call.dialogue, prompt)
        call.problem = call.problem or (UNVERIFIED if prompt.conversation_id else "")
    elif prompt.address and (state := restored.lists.get(prompt.address)):
        call.gaps = state.gaps.among_the_rest()
    elif stored.attributes.keys() & BOOKKEEPING == {FRESHNESS, OMITTED}:
        # The lossy window records no layout, and always cuts after the instructions.
        call.gaps = {len(leading_instructions(prompt.messages)): restored.missing}
    elif count_of(stored.attributes.get(OMITTED)) != 0 and not restored.with_holes:
        # A damaged span counts as missing one, even if it says that it omitted nothing.
        call.unplaced = restored.missing_messages
    return call


def _lacks(restored: Restored, address: Address) -> bool:
    if any(f"{name}.".startswith(f"{address.attribute}.") for name in restored.with_holes):
        return True
    if state := restored.lists.get(address):
        return bool(state.gaps)
    # With no layout to go by, the count of what is missing holds for the flat list only.
    return bool(restored.lists) or address.codec != flat.CODEC
