"""The demo's output, as styled lines of at most 79 characters."""

import math
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from click import style
from openinference.semconv.trace import SpanAttributes
from opentelemetry.sdk.trace import ReadableSpan

from freshspan.demo.comparison import Comparison, otlp_bytes
from freshspan.layout.attributes import CALL, FRESH, FRESHNESS, OMITTED
from freshspan.prompts import Message, is_model_call, read_prompt
from freshspan.prompts.wording import size
from freshspan.sdk import private

#: A cell of the chart, from empty to full.
BLOCKS, ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ._:=#"

_WIDTH, _CHART_ROWS = 79, 6
_STOCK, _OURS = "yellow", "green"


class Story:
    def __init__(self, comparison: Comparison, blocks: str) -> None:
        self._comparison, self._blocks = comparison, blocks
        self._stock, self._bounded = (list(filter(is_model_call, spans)) for spans in comparison)
        self._sizes = [[otlp_bytes(span) for span in spans] for spans in (self._stock, self._bounded)]
        omitted = [private.attributes_of(span).get(OMITTED, 0) for span in self._bounded]
        # The last call of a turn shows best what a turn is.
        ends = [index for index, span in enumerate(self._bounded) if _ends_turn_with_tools(span)]
        self._example = max(ends, key=omitted.__getitem__)

    @property
    def example(self) -> tuple[int, str]:
        """The span id of the call that is shown, after its number as `freshspan show` counts it."""
        span = self._bounded[self._example]
        return private.attributes_of(span)[CALL], f"{span.context.span_id:016x}"

    def lines(self, restored: int) -> Iterator[str]:
        for section in (self._opening(), self._messages(), self._charts(), self._totals(restored)):
            yield from section
            yield ""

    def _opening(self) -> Iterator[str]:
        spans = self._comparison.stock
        kinds = Counter(private.attributes_of(span)[SpanAttributes.OPENINFERENCE_SPAN_KIND] for span in spans)
        turns = sum(span.parent is None for span in spans)
        yield from textwrap.wrap(
            f"This conversation is scripted: an agent rolls out a release in {turns} turns, with "
            f"{kinds['LLM']} model calls, {kinds['TOOL']} tool calls, a sub-agent and a compaction. "
            "The tracing is real, and every figure is computed from its spans.",
            _WIDTH,
        )

    def _messages(self) -> Iterator[str]:
        whole, kept = (read_prompt(spans[self._example]).messages for spans in (self._stock, self._bounded))
        before, after = (size(sizes[self._example]) for sizes in self._sizes)
        yield style(f"Call {self.example[0]} sent {len(whole)} messages to the model", bold=True)
        yield style(f"  Before: the stock span holds them all ({before})", fg=_STOCK)
        yield from (_row(number, whole[number - 1]) for number in (1, 2, 3))
        yield style(f"{'':9}... {len(whole) - 4} more ...", dim=True)
        yield _row(len(whole), whole[-1])
        yield style(f"  After: freshspan keeps the instructions and the current turn ({after})", fg=_OURS)
        # A message that was said twice is the later one here.
        numbers = {message: number for number, message in enumerate(whole, 1)}
        yield from (_row(numbers[message], message) for message in kept)

    def _charts(self) -> Iterator[str]:
        row_bytes = max(self._sizes[0]) / _CHART_ROWS
        yield style("OTLP bytes per model call, both to the same scale", bold=True)
        for name, colour, sizes in zip(("stock", "freshspan"), (_STOCK, _OURS), self._sizes, strict=True):
            yield style(f"  {name}, at most {size(max(sizes))}", fg=colour)
            yield from (f"    {style(row, fg=colour)}" for row in columns(sizes, row_bytes, self._blocks))
        freshness = [private.attributes_of(span).get(FRESHNESS) for span in self._bounded]
        fresh = [index for index, each in enumerate(freshness) if each == FRESH]
        axis = ""
        for index, cause in zip(fresh, ("call 1", "sub-agent", "compaction"), strict=False):
            axis = f"{axis:{index}}^ {cause}"
        yield style(f"    {axis}", dim=True)

    def _totals(self, restored: int) -> Iterator[str]:
        before, after = (otlp_bytes(*spans) for spans in self._comparison)
        count = len(self._comparison.stock)
        saving = style(f"{before / after:.1f} times fewer bytes", bold=True, fg=_OURS)
        yield f"Exported: {size(before)} before, {size(after)} after: {saving}."
        yield "          The longer a conversation runs, the larger that factor grows."
        verdict = f"{restored} of {count} spans are identical to the originals"
        yield f"Restored: {style(verdict, bold=True, fg=_OURS if restored == count else 'red')}."


def columns(values: Sequence[int], row_value: float, blocks: str) -> list[str]:
    """A column chart, top row first, with one character for each value. Nothing rounds down to blank."""
    steps = len(blocks) - 1
    heights = [max(round(value / row_value * steps), 1) for value in values]
    return [
        "".join(blocks[min(max(height - row * steps, 0), steps)] for height in heights).rstrip()
        for row in reversed(range(math.ceil(max(heights) / steps)))
    ]


def _ends_turn_with_tools(span: ReadableSpan) -> bool:
    prompt = read_prompt(span)
    return prompt.messages[-1].role == "tool" and bool(prompt.reply and prompt.reply.text)


def _row(number: int, message: Message) -> str:
    calls = [f"calls {call.name}({call.arguments})" for call in message.tool_calls]
    text = " ".join([message.text, *calls, *(result.text for result in message.tool_results)]).strip()
    line = f"{number:7}  {message.role:10} {text}"
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}..."
