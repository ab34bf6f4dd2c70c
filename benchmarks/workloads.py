"""Conversations to measure on, and the model calls that they are made of."""

import gzip
import lzma
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from freshspan.demo.recording import call_attributes

MODEL = "gpt-4.1"
_OPENERS = {".gz": gzip.open, ".xz": lzma.open}

Message = dict[str, Any]


class Compaction(msgspec.Struct):
    """Before message `at`, the history becomes `summary` and `messages[keep_from:at]`."""

    at: int
    keep_from: int
    summary: str


class Call(NamedTuple):
    history: list[Message]
    reply: Message
    #: Which message of the conversation each of these is, the reply last. A summary has a negative number.
    positions: list[int]
    follows_compaction: bool


class Conversation(msgspec.Struct):
    id: str | int
    messages: list[Message]
    tools: list[dict[str, Any]] = []
    compactions: list[Compaction] = []

    def calls(self) -> Iterator[Call]:
        """Each assistant message answers one call, unless nothing comes before it."""
        compactions = {each.at: each for each in self.compactions}
        held: dict[int, Message] = {}
        compacted = False
        for position, message in enumerate(self.messages):
            if compaction := compactions.get(position):
                kept = {each: self.messages[each] for each in range(compaction.keep_from, position)}
                held, compacted = (
                    {-1 - position: {"role": "user", "content": compaction.summary}, **kept},
                    True,
                )
            if message["role"] == "assistant" and held:
                yield Call(list(held.values()), message, [*held, position], compacted)
                compacted = False
            held[position] = message

    def count_calls(self) -> int:
        return sum(1 for _ in self.calls())

    def first(self, calls: int) -> "Conversation":
        """The conversation up to the reply to that many calls."""
        *_, last = islice(self.calls(), calls)
        return msgspec.structs.replace(self, messages=self.messages[: last.positions[-1] + 1])

    def attributes(self, call: Call) -> dict[str, Any]:
        return {"session.id": str(self.id), **call_attributes(MODEL, call.history, self.tools, call.reply)}


class Workload(NamedTuple):
    name: str
    conversations: list[Conversation]

    def count_calls(self) -> int:
        return sum(each.count_calls() for each in self.conversations)

    def longest(self) -> Conversation:
        return max(self.conversations, key=Conversation.count_calls)


class _Function(msgspec.Struct):
    name: str
    arguments: str


class _ToolCall(msgspec.Struct):
    id: str
    function: _Function


class _Part(msgspec.Struct):
    text: str = ""


class _Shape(msgspec.Struct):
    """What the benchmark reads of a message."""

    role: str
    content: str | list[_Part] | None = None
    tool_calls: list[_ToolCall] | None = None
    tool_call_id: str | None = None


def read(path: Path) -> Workload:
    conversations, place = [], str(path)
    try:
        with _OPENERS.get(path.suffix, open)(path, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                place = f"{path}, line {number}"
                if line.strip():
                    conversations.append(_checked(msgspec.json.decode(line, type=Conversation)))
    except (OSError, EOFError, ValueError, lzma.LZMAError, msgspec.DecodeError) as error:
        raise click.ClickException(f"{place}: {error}") from None
    workload = Workload(path.name.partition(".jsonl")[0], conversations)
    if not workload.count_calls():
        raise click.ClickException(f"{path}: no assistant message follows another message")
    return workload


def _checked(conversation: Conversation) -> Conversation:
    shapes = msgspec.convert(conversation.messages, list[_Shape])
    for message, shape in zip(conversation.messages, shapes, strict=True):
        if isinstance(shape.content, list):
            message["content"] = "\n".join(part.text for part in shape.content if part.text)
    if not all(0 <= each.keep_from <= each.at <= len(shapes) for each in conversation.compactions):
        raise ValueError("a compaction needs 0 <= keep_from <= at <= the number of messages")
    return conversation
