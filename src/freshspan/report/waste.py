"""What the prompts of a set of conversations waste."""

from dataclasses import replace

from freshspan.layout.attributes import MISSING
from freshspan.layout.lists import flat
from freshspan.prompts import read_prompt
from freshspan.report.breaks import Breaks, add_tokens
from freshspan.report.copies import Copies
from freshspan.report.findings import Waste
from freshspan.spans import Span

_LISTED = 10


class WasteFinder:
    """Takes one conversation after another, and the stock or restored calls of each in order."""

    def __init__(self) -> None:
        self._waste, self._copies, self._breaks = Waste(), Copies(), Breaks()

    def begin_conversation(self) -> None:
        self._breaks.begin_conversation()

    def add(self, span: Span, *, is_cut: bool) -> None:
        waste, prompt, span_id = self._waste, read_prompt(span), f"{span.span_id:016x}"
        # The limit on attributes cuts a flat list short, but leaves one inside a single attribute whole.
        is_short = is_cut and prompt.address and prompt.address.codec == flat.CODEC
        if is_short or MISSING in span.attributes:
            waste.skipped_calls += 1
            return
        messages = [*prompt.instructions, *prompt.messages]
        waste.calls += 1
        waste.prompt_bytes += sum(each.size for each in messages) + sum(tool.size for tool in prompt.tools)
        waste.prompt_tokens = add_tokens(waste.prompt_tokens, prompt.tokens.prompt)
        waste.cached_tokens = add_tokens(waste.cached_tokens, prompt.tokens.cache_read)
        self._copies.add(messages, span_id)
        if not prompt.previous_response_id:
            self._breaks.add(prompt, span_id)

    def result(self) -> Waste:
        return replace(
            self._waste,
            calls_with_copies=self._copies.calls,
            copied_bytes=self._copies.resent_bytes,
            copies=self._copies.largest(_LISTED),
            cache_breaks=self._breaks.causes(at_end=False),
            end_changes=self._breaks.causes(at_end=True),
        )
