"""Put tool calls and their results in the order that providers accept.

- OpenAI chat: an assistant message with `tool_calls` is followed at once by a `tool` message for each, and
  `tool` messages stand nowhere else.
- OpenAI Responses: each call item has one later output item, and a `reasoning` item is followed by the
  item that it led to.
- Anthropic: each `tool_use` block has one `tool_result` block in the very next message, where results
  come before any other block, and results stand nowhere else.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from dataclasses import field as default
from itertools import count
from operator import is_
from typing import Any

from freshspan.lifetimes.claude import THINKING, without_thinking
from freshspan.lifetimes.lifetime import is_user_prompt
from freshspan.lifetimes.messages import (
    answered_call_id,
    as_dict,
    blocks_of,
    call_ids,
    field,
    is_call_block,
    is_from_model,
    is_result_block,
    item_type,
    results_of,
)
from freshspan.lifetimes.shapes import unsupported

#: Besides `content` and `tool_calls`, what makes an OpenAI assistant message worth sending.
_OTHER_OUTPUT = ("refusal", "audio", "function_call")


@dataclass(slots=True)
class _Exchange:
    """A message, or the Responses items of one reply, and what was found to answer its tool calls."""

    position: int
    messages: list[object] = default(default_factory=list)
    #: For each message, the positions among its `call_ids` that have no result.
    unanswered: list[set[int]] = default(default_factory=list)
    tool_messages: list[object] = default(default_factory=list)
    #: Anthropic's results, the other blocks that came with them, and the first message that held any.
    results: list[object] = default(default_factory=list)
    remarks: list[object] = default(default_factory=list)
    holder: object = None

    def repaired(self) -> list[object]:
        kept = _without_loose_reasoning(
            _without_calls(message, calls) if calls else message
            for message, calls in zip(self.messages, self.unanswered, strict=True)
        )
        kept += self.tool_messages
        if self.results:
            kept.append(_with_blocks(self.holder, self.results + self.remarks))
        return kept


class _Pairing:
    def __init__(self) -> None:
        self._exchanges: list[_Exchange] = []
        #: The calls that await a result. Some servers repeat ids, so an id means its latest use.
        self._open: dict[Any, deque[tuple[_Exchange, set[int], int]]] = {}
        self._last_reply = -1
        #: From an exchange to the last one that was written before a result changed it.
        self._edits: dict[int, int] = {}
        # Outputs that open a history, or follow a reference, may answer calls that OpenAI has stored.
        self._is_opening = True
        self._has_reference = False

    def add(self, message: object, previous: object) -> None:
        if field(message, "role") == "tool":
            self._add_tool_message(message)
        elif (call_id := answered_call_id(message)) is not None:
            self._add_output_item(message, call_id, previous)
        elif results_of(message):
            if leftover := self._hand_out_results(message):
                self._append(_with_blocks(message, leftover), previous)
        else:
            self._append(message, previous)

    def request(self) -> Iterator[object]:
        edited_until = -1
        for exchange in self._exchanges:
            for message in exchange.repaired():
                if exchange.position <= edited_until:
                    message = without_thinking(message)
                if message is not None:
                    yield message
            edited_until = max(edited_until, self._edits.get(exchange.position, -1))

    def _add_tool_message(self, message: object) -> None:
        call_id = field(message, "tool_call_id")
        if exchange := self._answer(call_id):
            exchange.tool_messages.append(message)
        elif call_id is None:
            raise unsupported("A `tool` message with no `tool_call_id`")

    def _add_output_item(self, item: object, call_id: object, previous: object) -> None:
        if exchange := self._answer(call_id):
            exchange.tool_messages.append(item)
        elif self._is_opening or (self._has_reference and call_id not in self._open):
            self._append(item, previous)

    def _append(self, message: object, previous: object) -> None:
        is_reply = is_from_model(message)
        if not (is_reply and is_from_model(previous) and (item_type(message) or item_type(previous))):
            self._exchanges.append(_Exchange(len(self._exchanges)))
        exchange, ids = self._exchanges[-1], call_ids(message)
        unanswered = set(range(len(ids)))
        exchange.messages.append(message)
        exchange.unanswered.append(unanswered)
        for position, call_id in enumerate(ids):
            if not self._open.get(call_id) or self._open[call_id][0][0] is not exchange:
                self._open[call_id] = deque()
            self._open[call_id].append((exchange, unanswered, position))
        if is_reply:
            self._last_reply = exchange.position
        self._is_opening = self._is_opening and not is_reply and not is_user_prompt(message)
        self._has_reference |= item_type(message) == "item_reference"

    def _answer(self, call_id: object) -> _Exchange | None:
        """The exchange whose call this result answers. None if no such call awaits one."""
        exchange = None
        if calls := self._open.get(call_id):
            exchange, unanswered, position = calls.popleft()
            unanswered.remove(position)
        if exchange is None or exchange.position < self._last_reply:
            # A late result brings back a call that the replies since were written without. The reply
            # right after it counts too: it may have answered the "Continue." of `fit_for_claude`.
            following = len(self._exchanges)
            self._edits[exchange.position if exchange else following - 1] = following
        return exchange

    def _hand_out_results(self, message: object) -> list[object]:
        """Give each result to its exchange. Returns the other blocks, if no exchange took them along."""
        remarks = [block for block in blocks_of(message) if not is_result_block(block)]
        last = None
        for result in results_of(message):
            if exchange := self._answer(field(result, "tool_use_id")):
                exchange.results.append(result)
                exchange.holder = exchange.holder or message
                last = exchange
        if last is None:
            return remarks
        last.remarks += remarks
        return []


def pair_tool_calls(history: Sequence[object]) -> list[Any]:
    """The history with each result right behind its call, and with neither where the other is missing."""
    pairing = _Pairing()
    for previous, message in zip([None, *history], history, strict=False):
        pairing.add(message, previous)
    return list(pairing.request())


def _without_loose_reasoning(reply: Iterable[object]) -> list[object]:
    """Leave out each None (a dropped item), and the reasoning that led to it or to nothing."""
    kept: list[object] = []
    lost_reasoning = False
    for item in (*reply, None):
        if item is None:
            while kept and item_type(kept[-1]) == "reasoning":
                kept.pop()
                lost_reasoning = True
            continue
        if item_type(item) == "reasoning":
            lost_reasoning = False
        elif (
            lost_reasoning and item_type(item) in ("function_call", "custom_tool_call") and field(item, "id")
        ):
            # OpenAI finds a call's reasoning by this optional id, and would ask for it.
            item = {name: value for name, value in as_dict(item).items() if name != "id"}
        kept.append(item)
    return kept


def _with_blocks(message: object, blocks: list[object]) -> object:
    before = blocks_of(message)
    if len(before) == len(blocks) and all(map(is_, before, blocks)):
        return message
    return as_dict(message) | {"content": blocks}


def _without_calls(message: object, dropped: set[int]) -> dict[str, Any] | None:
    """The assistant message less these calls, or None if it then says nothing."""
    if item_type(message):
        return None
    members, positions = as_dict(message), count()
    if tool_calls := [call for call in members.get("tool_calls") or () if next(positions) not in dropped]:
        members["tool_calls"] = tool_calls
    else:
        # OpenAI refuses an empty list.
        members.pop("tool_calls", None)
    if blocks := blocks_of(members):
        kept = [block for block in blocks if not is_call_block(block) or next(positions) not in dropped]
        # Anthropic refuses a message that ends in thinking, and blank text.
        while kept and (field(kept[-1], "type") in THINKING or _is_blank(field(kept[-1], "text"))):
            kept.pop()
        members["content"] = kept or None
    content = members.get("content")
    has_content = content and not _is_blank(content)
    return members if has_content or tool_calls or any(map(members.get, _OTHER_OUTPUT)) else None


def _is_blank(text: object) -> bool:
    return isinstance(text, str) and not text.strip()
