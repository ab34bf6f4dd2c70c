"""Count what arrived, by the flat OpenInference messages on the spans. Relay and the SDK both write those."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import click

from benchmarks.workloads import Call, Workload
from freshspan.spans import Span

_FIELD = re.compile(r"llm\.(input|output)_messages\.(\d+)\.message\.(role|content|tool_call_id)")

#: What is compared of a message: its role, the letters and digits of its text, and the call that it answers.
#: Relay writes tool calls only on replies, and a JSON list as lines. Neither should count as a loss.
Gist = tuple[str, str, str]


class Audit(NamedTuple):
    #: How many messages were sent to the model or came from it, and how many of those are on no span.
    messages: int
    never_exported: int
    #: How many calls there were, and how many of those have their whole history on their span.
    prompts: int
    whole_prompts: int


def audit(workload: Workload, received: Iterable[Span]) -> Audit:
    model_calls = [span for span in received if span.attributes.get("openinference.span.kind") == "LLM"]
    if len(model_calls) != workload.count_calls():
        raise click.ClickException(f"{len(model_calls)} of {workload.count_calls()} model calls arrived")
    in_order = iter(sorted(model_calls, key=lambda span: span.start_time))
    messages = never_exported = whole_prompts = 0
    for conversation in workload.conversations:
        said, exported = set(), set()
        for call, span in zip(conversation.calls(), in_order, strict=False):
            history, replies = _gists(span.attributes)
            said.update(call.positions)
            exported.update(positions_of(call, history, replies))
            whole_prompts += history == list(map(gist_of, call.history))
        messages += len(said)
        never_exported += len(said - exported)
    return Audit(messages, never_exported, len(model_calls), whole_prompts)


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
