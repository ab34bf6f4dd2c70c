"""Count what arrived, by one rule for every contender: the flat OpenInference messages on its spans."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import click
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext

from benchmarks.workloads import Call, Workload
from freshspan.restoring import Archive, is_history_span

OWN, REST = "freshspan's own", "Everything else"
#: The parts of an export, each with how the names of its attributes begin.
PARTS = {
    "Request JSON": ("input.value",),
    "Flat messages": ("llm.input_messages.",),
    "Flat tools": ("llm.tools.",),
    "Reply": ("output.value", "llm.output_messages."),
    REST: (),
    # The workloads have no metadata, so all of it is the count of omitted messages.
    OWN: ("freshspan.", "metadata"),
}

_FIELD = re.compile(r"llm\.(input|output)_messages\.(\d+)\.message\.(role|content|tool_call_id)")

#: What is compared of a message: its role, the letters and digits of its text, and the call that it answers.
#: Relay writes tool calls only on replies, and a JSON list as lines. Neither should count as a loss.
Gist = tuple[str, str, str]


class Audit(NamedTuple):
    #: How many messages were sent to the model or came from it, and how many of those are on no span.
    messages: int
    never_exported: int
    #: How many calls have their whole history on their span, after `restore`.
    whole_prompts: int
    #: For each conversation, the size of each call's span.
    call_bytes: list[list[int]]


def audit(workload: Workload, received: Sequence[Span]) -> Audit:
    spans = [(_readable(span), span.ByteSize()) for span in received]
    spans.sort(key=lambda pair: pair[0].start_time)
    model_calls = [pair for pair in spans if pair[0].attributes.get("openinference.span.kind") == "LLM"]
    if len(model_calls) != workload.count_calls():
        raise click.ClickException(f"{len(model_calls)} of {workload.count_calls()} model calls arrived")
    sent_ahead = defaultdict(list)
    for span, size in spans:
        if is_history_span(span):
            sent_ahead[span.parent.span_id].append((span, size))

    archive, in_order = Archive(span for span, _ in spans), iter(model_calls)
    messages = never_exported = whole_prompts = 0
    call_bytes: list[list[int]] = []
    for conversation in workload.conversations:
        said, exported = set(), set()
        call_bytes.append([])
        for call, (span, size) in zip(conversation.calls(), in_order, strict=False):
            ahead = sent_ahead[span.context.span_id]
            history, replies = _gists(span.attributes)
            carried = [*history, *(gist for each, _ in ahead for gist in _gists(each.attributes)[0])]
            said.update(call.positions)
            exported.update(positions_of(call, carried, replies))
            if (restored := archive.restore(span).span) is not span:
                history, _ = _gists(restored.attributes)
            whole_prompts += history == list(map(gist_of, call.history))
            call_bytes[-1].append(size + sum(each for _, each in ahead))
        messages += len(said)
        never_exported += len(said - exported)
    return Audit(messages, never_exported, whole_prompts, call_bytes)


def positions_of(call: Call, history: Iterable[Gist], replies: Sequence[Gist]) -> Iterable[int]:
    """Which messages a span carries. One copy of "continue" stands for one message: the latest."""
    if gist_of(call.reply) in replies:
        yield call.positions[-1]
    copies = Counter(history)
    for position, message in zip(call.positions[-2::-1], reversed(call.history), strict=True):
        if copies.get(gist := gist_of(message)):
            copies[gist] -= 1
            yield position


def gist_of(message: Mapping[str, Any]) -> Gist:
    return message.get("role", ""), _letters(message.get("content") or ""), message.get("tool_call_id") or ""


@cache
def _letters(text: str) -> str:
    return re.sub(r"\W+", "", text)


def breakdown(received: Sequence[Span], total: int) -> dict[str, int]:
    """The bytes of uncompressed requests by part. An attribute counts with its name and its framing."""
    sizes = dict.fromkeys(PARTS, 0)
    for span in received:
        for pair in span.attributes:
            part = next((part for part, names in PARTS.items() if pair.key.startswith(names)), REST)
            sizes[part] += Span(attributes=[pair]).ByteSize()
    sizes[REST] += total - sum(sizes.values())
    return sizes


def _gists(attributes: Mapping[str, Any]) -> tuple[list[Gist], list[Gist]]:
    """Those of the history, and those of the reply."""
    lists: dict[str, dict[int, dict[str, str]]] = {"input": defaultdict(dict), "output": defaultdict(dict)}
    for key, value in attributes.items():
        if field := _field(key):
            side, index, name = field
            lists[side][index][name] = value
    history, replies = ([gist_of(each[index]) for index in sorted(each)] for each in lists.values())
    return history, replies


@cache
def _field(key: str) -> tuple[str, int, str] | None:
    match = _FIELD.fullmatch(key)
    return match and (match[1], int(match[2]), match[3])


def _readable(span: Span) -> ReadableSpan:
    """As much of it as the count needs."""
    trace_id, span_id, parent_id = (
        int.from_bytes(each, "big") for each in (span.trace_id, span.span_id, span.parent_span_id)
    )
    attributes = {pair.key: pair.value.string_value or pair.value.int_value or "" for pair in span.attributes}
    context, parent = (SpanContext(trace_id, each, is_remote=False) for each in (span_id, parent_id))
    return ReadableSpan(
        span.name, context, parent, Resource.get_empty(), attributes, start_time=span.start_time_unix_nano
    )
