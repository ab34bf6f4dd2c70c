"""Where the bytes are that bounding leaves, and how much of them still repeats."""

import re
import sys
from collections import Counter
from functools import lru_cache
from itertools import chain

from freshspan.conventions.kinds import Kind
from freshspan.conventions.lists import ListKind
from freshspan.engine.history.window import leading_instructions
from freshspan.layout.attributes import FRESHNESS, STALE
from freshspan.layout.lists import find_lists
from freshspan.report.findings import Attribute, Report, SpanName
from freshspan.spans import Span
from freshspan.spans.sizes import attribute_size, event_size, span_size

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LISTED_ATTRIBUTES, _LISTED_SPANS = 8, 5
#: Beyond this many names, the smaller half is forgotten.
_MAX_NAMES = 10_000
#: The text that is compressed is the first 32 MiB, in one window.
_WINDOW_LOG = 25
#: Shorter values are ids and settings, which repeat in any trace.
_LEAST_TEXT = 64
_FROM_FIRST_INDEX = re.compile(r"\.\d+(\..*)?$")
_SPANS = {
    Kind.CALL: "model calls",
    Kind.AGENT: "agent spans",
    Kind.TOOL: "tool and retrieval spans",
    Kind.OTHER: "other spans",
}


class Remainder:
    def __init__(self) -> None:
        self._by_attribute: Counter[tuple[str, str]] = Counter()
        #: By a span's name and its largest attribute.
        self._by_span: Counter[tuple[str, str]] = Counter()
        self._instructions = self._text = self._compressed = 0
        option = zstd.CompressionParameter
        self._compressor = zstd.ZstdCompressor(
            options={option.window_log: _WINDOW_LOG, option.enable_long_distance_matching: True}
        )

    def add(self, span: Span, kind: Kind, weight: float) -> int:
        """Count the span `weight` times. Returns its size."""
        size = span_size(span)
        sizes: dict[str, int] = {}
        for key, value in span.attributes.items():
            name = _attribute_name(key)
            sizes[name] = sizes.get(name, 0) + attribute_size(key, value)
        if span.events:
            sizes["(events)"] = sum(map(event_size, span.events))
        for name, count in sizes.items():
            self._by_attribute[name, _SPANS[kind]] += round(count * weight)
        largest = max(sizes, key=lambda name: sizes[name], default="")
        self._by_span[span.name, largest] += round(size * weight)
        self._by_attribute = _capped(self._by_attribute)
        self._by_span = _capped(self._by_span)
        if kind is Kind.CALL and span.attributes.get(FRESHNESS) == STALE:
            self._instructions += round(_instruction_and_tool_size(span) * weight)
        if self._text < 1 << _WINDOW_LOG:
            self._compress(span)
        return size

    def write_to(self, report: Report) -> None:
        largest = self._by_attribute.most_common(_LISTED_ATTRIBUTES)
        report.largest_attributes = [Attribute(*key, count) for key, count in largest]
        names: dict[str, SpanName] = {}
        for (name, attribute), count in self._by_span.most_common():
            names.setdefault(name, SpanName(name, attribute, 0)).bytes += count
        report.largest_spans = sorted(names.values(), key=lambda each: -each.bytes)[:_LISTED_SPANS]
        report.instruction_and_tool_bytes = self._instructions
        if self._text:
            report.compression = round(self._text / (self._compressed + len(self._compressor.flush())), 1)

    def _compress(self, span: Span) -> None:
        values = chain(span.attributes.values(), *(event.attributes.values() for event in span.events))
        texts = (str(value) for value in values if isinstance(value, str | tuple | dict))
        data = "".join(text for text in texts if len(text) >= _LEAST_TEXT).encode(errors="replace")
        self._text += len(data)
        self._compressed += len(self._compressor.compress(data))


def _instruction_and_tool_size(span: Span) -> int:
    size = 0
    for found in find_lists(span.attributes, span.events, Kind.CALL).lists:
        stop = leading_instructions(found.outline.roles) if found.kind is ListKind.HISTORY else None
        size += sum(found.outline.sizes[:stop])
    return size


def _capped(counter: Counter[tuple[str, str]]) -> Counter[tuple[str, str]]:
    return counter if len(counter) <= _MAX_NAMES else Counter(dict(counter.most_common(_MAX_NAMES // 2)))


@lru_cache(1 << 14)
def _attribute_name(key: str) -> str:
    """One name for all the attributes of a flat list (`llm.tools.*`), and for freshspan's own."""
    if key.startswith("freshspan."):
        return "freshspan.*"
    return _FROM_FIRST_INDEX.sub(".*", key, count=1)
