"""What the prompts of a set of conversations waste."""

from dataclasses import replace
from operator import attrgetter

from freshspan.prompts.calls import Call
from freshspan.prompts.threads import Thread
from freshspan.report.breaks import Breaks, add_tokens
from freshspan.report.copies import Copies
from freshspan.report.findings import Waste

_LISTED = 10


class WasteFinder:
    """Takes whole calls, in the order in which they started."""

    def __init__(self) -> None:
        self._waste, self._copies, self._breaks = Waste(), Copies(), Breaks()

    def skip(self) -> None:
        self._waste.skipped_calls += 1

    def add(self, call: Call, thread: Thread, latest_mark: float) -> None:
        """A call is compared with those of its thread since `latest_mark`, the time of a compaction."""
        waste, prompt = self._waste, call.prompt
        messages = [*prompt.instructions, *prompt.messages]
        waste.calls += 1
        waste.prompt_bytes += sum(map(attrgetter("size"), [*messages, *prompt.tools]))
        waste.prompt_tokens = add_tokens(waste.prompt_tokens, prompt.tokens.prompt)
        waste.cached_tokens = add_tokens(waste.cached_tokens, prompt.tokens.cache_read)
        self._copies.add(messages, call.span_id)
        if not call.held:
            self._breaks.add(call, thread, latest_mark)

    def result(self) -> Waste:
        return replace(
            self._waste,
            calls_with_copies=self._copies.calls,
            copied_bytes=self._copies.resent_bytes,
            copies=self._copies.largest(_LISTED),
            cache_breaks=self._breaks.causes(at_end=False),
            end_changes=self._breaks.causes(at_end=True),
        )
