"""A restored span in the two shapes that Phoenix gives: flat in its REST API, and nested elsewhere."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from freshspan.proxy.reading.groups import Outcome
from freshspan.restoring import Restored
from freshspan.sources.phoenix.client import as_phoenix
from freshspan.sources.phoenix.gen_ai import INPUT_MESSAGES
from freshspan.sources.phoenix.nesting import renested
from freshspan.spans import Span

#: In the metadata of an incomplete span or example, which Phoenix shows beside the messages.
METADATA_MISSING = "freshspan_missing"

_MESSAGES = "llm.input_messages"
#: The input, the output and the metadata, and what Phoenix derives them from.
IN_TABLES = (
    "input.",
    "output.",
    "metadata",
    "freshspan.",
    "gen_ai.operation.",
    "gen_ai.tool.call.",
    "gen_ai.retrieval.query.",
)


class StoredSpan(NamedTuple):
    #: As the REST API gives it.
    record: Mapping[str, Any]
    span: Span
    #: Its attributes as Phoenix stores them, if they came through GraphQL.
    nested: Mapping[str, Any] = {}


class WholeSpan:
    """What Phoenix would give for a span that had not been bounded, as far as it could be restored."""

    def __init__(self, stored: StoredSpan, outcome: Outcome) -> None:
        self.stored, self.outcome = stored, outcome
        self.span_id: str = stored.record["context"]["span_id"]

    @cached_property
    def record(self) -> Mapping[str, Any]:
        if not (restored := self.outcome.restored):
            return self.stored.record
        record = as_phoenix(self.stored.record, restored.span)
        if restored.missing:
            _show_gaps(record["attributes"], restored)
        return record

    @cached_property
    def nested(self) -> Mapping[str, Any]:
        return renested(self.stored.nested, self.stored.record["attributes"], self.record["attributes"])

    def text_of(self, side: str) -> str:
        """Its "input" or its "output", as Phoenix shows and searches it."""
        value = self.brief.record["attributes"].get(f"{side}.value")
        if not isinstance(value, str):
            value = value_at(self.brief.nested, f"{side}.value")
        return "" if value is None else str(value)

    @cached_property
    def brief(self) -> "WholeSpan":
        """The span with only what a table shows. Reshaping its messages would take most of the time."""

        def kept(attributes: Mapping[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in attributes.items() if key.startswith(IN_TABLES)}

        record, restored = self.stored.record, self.outcome.restored
        stored = self.stored._replace(record={**record, "attributes": kept(record["attributes"])})
        if restored:
            span = restored.span
            restored = replace(restored, span=span.with_content(kept(span.attributes), span.events))
        return WholeSpan(stored, self.outcome._replace(restored=restored))


def value_at(nested: Any, path: str | Iterable[str | int]) -> Any:
    """The value at a dotted name or a path in nested attributes, or None."""
    for step in path.split(".") if isinstance(path, str) else path:
        if isinstance(nested, list) and isinstance(step, int) and step < len(nested):
            nested = nested[step]
        else:
            nested = nested.get(step) if isinstance(nested, Mapping) else None
    return nested


def _show_gaps(attributes: dict[str, Any], restored: Restored) -> None:
    """Say what is missing in the metadata, and in the name of the message after each gap."""
    if "metadata" not in attributes:
        attributes[f"metadata.{METADATA_MISSING}"] = restored.missing
    count = 0
    while f"{_MESSAGES}.{count}.message.role" in attributes:
        count += 1
    for position, note in _notes(restored, count).items() if count else ():
        key = f"{_MESSAGES}.{position}.message.name"
        attributes[key] = f"{attributes[key]}-{note}" if key in attributes else note


def _notes(restored: Restored, count: int) -> dict[int, str]:
    """By position among the `count` messages that are there. Providers accept such names in a replay."""
    histories = (
        state for address, state in restored.lists.items() if address.attribute in (_MESSAGES, INPUT_MESSAGES)
    )
    state, notes = next(histories, None), {}
    if state:
        # Phoenix puts the instructions of a gen_ai span before its history.
        shift = max(count - (state.length - len(state.gaps)), 0)
        for gap in state.gaps.runs:
            position, side = (
                (gap.start + shift, "before") if gap.start + shift < count else (count - 1, "after")
            )
            notes[position] = f"freshspan_{len(gap)}_missing_{side}_this"
            shift -= len(gap)
    return notes or {0: "freshspan_incomplete_prompt"}
