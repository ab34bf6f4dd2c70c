"""Find the calls whose prompt does not begin with the one before, so that the provider's cache misses."""

import json
from collections import Counter, deque
from collections.abc import Sequence
from itertools import compress, count
from math import inf
from operator import attrgetter, ne
from typing import NamedTuple
from weakref import WeakKeyDictionary

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.threads import Thread
from freshspan.prompts.model import Media, Message, Part, Text, Tokens, Tool, ToolCall
from freshspan.prompts.values import as_json
from freshspan.prompts.wording import excerpt
from freshspan.report.findings import Break, Cause, Change

#: How many of a conversation's latest prompts a cache is taken to hold. More than one, so that a side
#: call or a parallel branch does not make the next call look like a break.
_CACHED_PROMPTS = 16
_EXAMPLES = 5
#: Nanoseconds. After so long a pause a prompt is taken to have left the cache anyway.
_CACHE_LIFETIME = 3600 * 10**9


class _Sent(NamedTuple):
    span_id: str
    time: int
    #: Only prompts of one model share a cache, and only those of one form can be compared.
    kind: object
    #: Tools, instructions and history, in the order in which providers cache them.
    items: list[Message]
    keys: list[int]
    #: How many of `items` come before the history.
    lead: int


class Breaks:
    def __init__(self) -> None:
        self._causes: dict[tuple[str, Change, bool], Cause] = {}
        self._recent: WeakKeyDictionary[Thread, deque[_Sent]] = WeakKeyDictionary()
        self._swept_at = 0
        self._tools: tuple[Sequence[Tool], Message] = ((), _tools_as_message(()))

    def add(self, call: Call, thread: Thread, latest_mark: float) -> None:
        sent = self._sent(call)
        cached = self._cached_for(sent, thread, latest_mark)
        self._recent[thread].appendleft(sent)
        if not cached or sent.keys[: len(cached[0].keys)] == cached[0].keys:
            return
        previous = max(cached, key=lambda each: _shared(each.keys, sent.keys))
        at = _shared(previous.keys, sent.keys)
        if at < min(len(previous.keys), len(sent.keys)):
            self._count_break(previous, sent, at, call.prompt.tokens)

    def _cached_for(self, sent: _Sent, thread: Thread, latest_mark: float) -> list[_Sent]:
        """The thread's prompts that the provider's cache may still hold, the latest first."""
        expired = sent.time - _CACHE_LIFETIME
        if expired > self._swept_at:
            live = {key: recent for key, recent in self._recent.items() if recent[0].time > expired}
            self._recent = WeakKeyDictionary(live)
            self._swept_at = sent.time
        recent = self._recent.setdefault(thread, deque(maxlen=_CACHED_PROMPTS))
        since = max(latest_mark, expired)
        return [each for each in recent if each.kind == sent.kind and each.time >= since]

    def _count_break(self, previous: _Sent, sent: _Sent, at: int, tokens: Tokens) -> None:
        """`at` is the first item in which the two prompts differ."""
        resent = _resent_bytes(previous, sent, at)
        change = _change(previous, sent, at)
        role = (sent if change == "inserted" else previous).items[at].role
        has_expired = change == "removed" and _is_reminder(previous, at, sent)
        at_end = has_expired or (not resent and at >= previous.lead)

        cause = self._causes.setdefault((role, change, at_end), Cause(role, change))
        cause.calls += 1
        cause.resent_bytes += resent
        cause.prompt_tokens = add_tokens(cause.prompt_tokens, tokens.prompt)
        cause.cached_tokens = add_tokens(cause.cached_tokens, tokens.cache_read)

        is_in_history = at >= max(sent.lead, previous.lead)
        number = at - sent.lead + 1 if is_in_history else None
        before, after = _difference(previous.items[at], sent.items[at], change)
        cause.examples.append(Break(sent.span_id, previous.span_id, number, before, after, resent))
        cause.examples.sort(key=lambda each: -each.resent_bytes)
        del cause.examples[_EXAMPLES:]

    def causes(self, *, at_end: bool) -> list[Cause]:
        """With `at_end`, the breaks that are no waste: the price of an expiring reminder or a side call."""
        causes = [cause for key, cause in self._causes.items() if key[2] == at_end]
        return sorted(causes, key=lambda c: (-c.resent_bytes, -c.calls, c.role, c.change))

    def _sent(self, call: Call) -> _Sent:
        prompt = call.prompt
        if prompt.tools is not self._tools[0]:
            self._tools = prompt.tools, _tools_as_message(prompt.tools)
        lead = [self._tools[1], *prompt.instructions]
        items = [*lead, *prompt.messages]
        keys = list(map(attrgetter("digest"), items))
        return _Sent(
            call.span_id, call.span.start_time, (prompt.model, prompt.address), items, keys, len(lead)
        )


def _tools_as_message(tools: Sequence[Tool]) -> Message:
    names = ", ".join(tool.name for tool in tools)
    fields = [(tool.name, tool.description, tool.parameters) for tool in tools]
    text = f"{names}: {json.dumps(fields, ensure_ascii=False, default=as_json)}" if tools else "(no tools)"
    return Message("tools", (Text(text),), size=sum(tool.size for tool in tools))


def add_tokens(total: int | None, more: int | None) -> int | None:
    return total if more is None else (total or 0) + more


def _shared(ours: Sequence[object], theirs: Sequence[object]) -> int:
    """The length of the start that they have in common."""
    return next(compress(count(), map(ne, ours, theirs)), min(len(ours), len(theirs)))


def _resent_bytes(previous: _Sent, sent: _Sent, at: int) -> int:
    """Of the items from `at` on that both prompts have."""
    in_both = Counter(previous.keys[at:]) & Counter(sent.keys[at:])
    sizes = {key: item.size for key, item in zip(sent.keys[at:], sent.items[at:], strict=True)}
    return sum(sizes[key] * copies for key, copies in in_both.items())


def _change(previous: _Sent, sent: _Sent, at: int) -> Change:
    """What became of the message at `at`. One that was moved towards the end counts as removed."""
    old, new = previous.keys[at:], sent.keys[at:]
    # A B C became B C, or B C A.
    if new[0] in old and _position(old, new[0]) <= _position(new, old[0]):
        return "removed"
    # A B became X A B.
    if len(old) > 1 and _position(new, old[0]) < _position(new, old[1]):
        return "inserted"
    return "changed" if previous.items[at].role == sent.items[at].role else "removed"


def _position(keys: list[int], key: int) -> float:
    return keys.index(key) if key in keys else inf


def _is_reminder(previous: _Sent, at: int, sent: _Sent) -> bool:
    """Whether this is a user or system message that was added to the latest turn, behind its question."""
    roles = [item.role for item in previous.items]
    if roles[at] in ("assistant", "tool") or "user" not in roles[:at]:
        return False
    # A user message after a reply opens a later turn, unless it is gone as well.
    later = (i for i in range(at + 1, len(roles)) if roles[i - 1 : i + 1] == ["assistant", "user"])
    return {previous.keys[i] for i in later}.isdisjoint(set(sent.keys[at:]) - {previous.keys[at]})


def _difference(old: Message, new: Message, change: Change) -> tuple[str, str]:
    before, after = (" ".join(map(_as_text, message.parts)) for message in (old, new))
    if change != "changed":
        return (excerpt(before), "") if change == "removed" else ("", excerpt(after))
    at = _shared(before, after)
    return excerpt(before, at), excerpt(after, at)


def _as_text(part: Part) -> str:
    if isinstance(part, ToolCall):
        return f"{part.name}({part.arguments})"
    return part.url if isinstance(part, Media) else part.text
