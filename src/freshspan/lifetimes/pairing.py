"""Put tool calls and their results in the order that providers accept.

- OpenAI: an assistant message with `tool_calls` is followed at once by a `tool` message for each, and
  `tool` messages stand nowhere else.
- Anthropic: each `tool_use` block has one `tool_result` block in the very next message, where results
  come before any other block, and results stand nowhere else.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from itertools import count
from operator import is_
from typing import Any

from freshspan.lifetimes.messages import (
    as_dict,
    blocks_of,
    calls_of,
    field,
    is_call_block,
    is_result_block,
    results_of,
)

_THINKING = ("thinking", "redacted_thinking")
#: Besides `content` and `tool_calls`, what makes an OpenAI assistant message worth sending.
_OTHER_OUTPUT = ("refusal", "audio", "function_call")


@dataclass(slots=True)
class _Step:
    """A message, and what was found to answer its tool calls."""

    message: object
    #: Positions among `calls_of(message)`.
    unanswered: set[int] = default(default_factory=set)
    tool_messages: list[object] = default(default_factory=list)
    #: Anthropic's results, the other blocks that came with them, and the first message that held any.
    results: list[object] = default(default_factory=list)
    remarks: list[object] = default(default_factory=list)
    holder: object = None

    def messages(self) -> Iterator[object]:
        if not self.unanswered:
            yield self.message
        elif rest := _without_calls(self.message, self.unanswered):
            yield rest
        yield from self.tool_messages
        if self.results:
            yield _with_blocks(self.holder, self.results + self.remarks)


class _OpenCalls:
    """The calls that await a result. Some servers repeat ids, so an id means its latest use."""

    def __init__(self) -> None:
        self._by_id: dict[Any, tuple[_Step, deque[int]]] = {}

    def open(self, step: _Step) -> None:
        own: dict[Any, tuple[_Step, deque[int]]] = {}
        for position, call in enumerate(calls_of(step.message)):
            own.setdefault(field(call, "id"), (step, deque()))[1].append(position)
            step.unanswered.add(position)
        self._by_id.update(own)

    def answer(self, call_id: object) -> _Step | None:
        """The step whose call this result answers. None if there is no such call, or it has its result."""
        step, positions = self._by_id.get(call_id, (None, None))
        if not step or not positions:
            return None
        step.unanswered.remove(positions.popleft())
        return step


def pair_tool_calls(history: Sequence[object]) -> list[Any]:
    """The history with each result right behind its call, and with neither where the other is missing."""
    steps: list[_Step] = []
    calls = _OpenCalls()
    for message in history:
        if field(message, "role") == "tool":
            if step := calls.answer(field(message, "tool_call_id")):
                step.tool_messages.append(message)
        elif results_of(message):
            if leftover := _hand_out_results(message, calls):
                steps.append(_Step(_with_blocks(message, leftover)))
        else:
            steps.append(_Step(message))
            calls.open(steps[-1])
    return [message for step in steps for message in step.messages()]


def _hand_out_results(message: object, calls: _OpenCalls) -> list[object]:
    """Give each result to its step. Returns the message's other blocks if no step took them along."""
    remarks = [block for block in blocks_of(message) if not is_result_block(block)]
    last = None
    for result in results_of(message):
        if step := calls.answer(field(result, "tool_use_id")):
            step.results.append(result)
            step.holder = step.holder or message
            last = step
    if last is None:
        return remarks
    last.remarks += remarks
    return []


def _with_blocks(message: object, blocks: list[object]) -> object:
    before = blocks_of(message)
    if len(before) == len(blocks) and all(map(is_, before, blocks)):
        return message
    return as_dict(message) | {"content": blocks}


def _without_calls(message: object, dropped: set[int]) -> dict[str, Any] | None:
    """The assistant message less these calls, or None if it then says nothing."""
    members, positions = as_dict(message), count()
    if tool_calls := [call for call in members.get("tool_calls") or () if next(positions) not in dropped]:
        members["tool_calls"] = tool_calls
    else:
        # OpenAI refuses an empty list.
        members.pop("tool_calls", None)
    if blocks := blocks_of(members):
        kept = [block for block in blocks if not is_call_block(block) or next(positions) not in dropped]
        # Anthropic refuses a message that ends in thinking, and blank text.
        while kept and (field(kept[-1], "type") in _THINKING or _is_blank(field(kept[-1], "text"))):
            kept.pop()
        members["content"] = kept or None
    content = members.get("content")
    has_content = content and not _is_blank(content)
    return members if has_content or tool_calls or any(map(members.get, _OTHER_OUTPUT)) else None


def _is_blank(text: object) -> bool:
    return isinstance(text, str) and not text.strip()
