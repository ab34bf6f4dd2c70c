"""The demo's output, as styled lines of at most 79 characters."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from click import style
from opentelemetry.sdk.trace import ReadableSpan

from freshspan.demo.comparison import Comparison, otlp_bytes
from freshspan.layout.attributes import FRESH, FRESHNESS, OMITTED
from freshspan.prompts import Message, is_model_call, read_prompt
from freshspan.prompts.wording import size

#: A cell of the chart, from empty to full.
BLOCKS, ASCII_BLOCKS = " ▁▂▃▄▅▆▇█", " ._:=#"

_WIDTH, _CHART_ROWS = 79, 6
#: About as many model calls as a support conversation or a small coding task has.
_ORDINARY_CALLS = 20
_STOCK, _OURS = "yellow", "green"


class Story:
    def __init__(self, comparison: Comparison, blocks: str) -> None:
        self._comparison, self._blocks = comparison, blocks
        self._stock_calls = list(filter(is_model_call, comparison.stock))
        self._bounded_calls = list(filter(is_model_call, comparison.bounded))
        # The last call of a turn shows best what a turn is.
        ends = [index for index, span in enumerate(self._stock_calls) if _ends_turn_with_tools(span)]
        self._example = max(ends, key=lambda index: _attribute(self._bounded_calls[index], OMITTED) or 0)

    @property
    def example_id(self) -> str:
        """The span id of the call that is shown."""
        return f"{self._bounded_calls[self._example].context.span_id:016x}"

    def lines(self, restored: int) -> Iterator[str]:
        for section in (self._opening(), self._messages(), self._charts(), self._totals(restored)):
            yield from section
            yield ""

    def _opening(self) -> Iterator[str]:
        spans = self._comparison.stock
        turns = sum(span.parent is None for span in spans)
        yield from textwrap.wrap(
            f"This conversation is scripted: an agent rolls out a release in {turns} turns, with "
            f"{len(self._stock_calls)} model calls, a sub-agent and a compaction. Its {len(spans)} spans are "
            "shaped like LangGraph's: agent, chain, tool and model spans, with the state on every step. "
            "The tracing is real, and every figure is computed from it.",
            _WIDTH,
        )

    def _messages(self) -> Iterator[str]:
        spans = self._stock_calls[self._example], self._bounded_calls[self._example]
        whole, kept = (read_prompt(span).messages for span in spans)
        before, after = (size(otlp_bytes(span)) for span in spans)
        yield style(f"One call sent {len(whole)} messages to the model", bold=True)
        yield style(f"  Before: the stock span holds them all ({before})", fg=_STOCK)
        yield from (_row(number, whole[number - 1]) for number in (1, 2, 3))
        yield style(f"{'':9}... {len(whole) - 4} more ...", dim=True)
        yield _row(len(whole), whole[-1])
        yield style(f"  After: freshspan keeps the instructions and the current turn ({after})", fg=_OURS)
        yield from map(_row, [1, *range(len(whole) - len(kept) + 2, len(whole) + 1)], kept)

    def _charts(self) -> Iterator[str]:
        stock, bounded = _bytes_per_call(self._comparison.stock), _bytes_per_call(self._comparison.bounded)
        row_bytes = max(stock) / _CHART_ROWS
        yield style("OTLP bytes per model call with the spans around it, both to the same scale", bold=True)
        for name, colour, sizes in (
            ("stock", _STOCK, stock),
            ("freshspan, which sends some messages twice in case of loss", _OURS, bounded),
        ):
            yield style(f"  {name} (at most {size(max(sizes))})", fg=colour)
            yield from (f"    {style(row, fg=colour)}" for row in columns(sizes, row_bytes, self._blocks))
        fresh = [
            index for index, span in enumerate(self._bounded_calls) if _attribute(span, FRESHNESS) == FRESH
        ]
        axis = ""
        for index, cause in zip(fresh, ("call 1", "sub-agent", "compaction"), strict=False):
            axis = f"{axis:{index}}^ {cause}"
        yield style(f"    {axis}", dim=True)

    def _totals(self, restored: int) -> Iterator[str]:
        yield style(
            f"""{"Bytes of all spans":34}{"stock":>9}{"defaults":>18}{'window="delta"':>18}""", bold=True
        )
        sizes = list(map(_bytes_per_call, self._comparison))
        for name, calls in (
            (f"an ordinary length: {_ORDINARY_CALLS} calls", _ORDINARY_CALLS),
            (f"a long one: all {len(sizes[0])} calls", None),
        ):
            before, *after = (sum(each[:calls]) for each in sizes)
            savings = "".join(f"{before / each:7.1f}x fewer".rjust(18) for each in after)
            yield f"  {name:32}{size(before):>9}{style(savings, bold=True, fg=_OURS)}"
        yield "  Frameworks that record less state gain less. `freshspan report` tries yours."
        yield ""
        count = len(self._comparison.stock)
        verdict = f"{restored} of {count} spans are identical to the originals"
        yield f"Restored: {style(verdict, bold=True, fg=_OURS if restored == count else 'red')}."


def _bytes_per_call(spans: Sequence[ReadableSpan]) -> list[int]:
    """Each model call with the spans that end after it, up to the next call."""
    groups: list[list[ReadableSpan]] = []
    for span in spans:
        if is_model_call(span) or not groups:
            groups.append([])
        groups[-1].append(span)
    return [otlp_bytes(*group) for group in groups]


def _attribute(span: ReadableSpan, key: str) -> Any:
    return (span.attributes or {}).get(key)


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
