"""A conversation as a list of steps, in which each message stands once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.dialogue import OpenCalls
from freshspan.prompts.joining.threads import Link, Relation
from freshspan.prompts.joining.tree import CallSite
from freshspan.prompts.model import Message, Other, Text, Tokens, Tool, ToolResult
from freshspan.prompts.values import present

_BOUNDARY = {"context_management": {"type": "compaction", "boundary": "replace"}}


@dataclass(eq=False, slots=True)
class TrajectoryStep:
    """One step of a trajectory."""

    message: Message
    time: int | None = None
    #: It stands earlier too, and is repeated because it is in the context again.
    copied: bool = False
    #: Set on the reply of a recorded call.
    tokens: Tokens | None = None
    model: str = ""
    #: Each with the index of the tool call that it belongs to, if any.
    results: list[tuple[int | None, ToolResult]] = field(default_factory=list)
    delegated: list[tuple[int | None, "Trajectory"]] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


class _SplitHistory(NamedTuple):
    """A call's history, split at the end of the previous call's prompt."""

    old: list[Message]
    #: The previous call's reply, as this history has it.
    reply: Message | None
    #: These are new even if they were said before, as "continue" often was.
    new: list[Message]

    @classmethod
    def of(cls, messages: list[Message], link: Link) -> "_SplitHistory":
        end, to_pass = len(messages), link.added or 0
        while to_pass:
            end -= 1
            if not messages[end].is_instruction:
                to_pass -= 1
        old, rest = messages[:end], messages[end:]
        if rest and rest[0].role == "assistant":
            return cls(old, rest[0], rest[1:])
        return cls(old, None, rest)


@dataclass(eq=False)
class Trajectory:
    id: str
    caller: CallSite
    name: str
    version: str
    start: int
    entries: list[TrajectoryStep] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    calls: int = 0
    incomplete: list[str] = field(default_factory=list)
    #: The gist of every message in it.
    gists: set[int] = field(default_factory=set)
    #: The reply of the latest call, and the step whose tool calls the next results answer.
    _reply: TrajectoryStep | None = None
    _asking: TrajectoryStep | None = None
    _open_calls: OpenCalls = field(default_factory=OpenCalls)

    def add(self, call: Call, link: Link, inherited: set[int]) -> TrajectoryStep:
        """Add what a call's history has that is new, then its reply. `inherited` is its host's messages."""
        history = _SplitHistory.of(call.dialogue, link)
        if link.relation is Relation.CONTINUES:
            self._go_on(history, link)
        else:
            self._begin(history, link.known, inherited)
        return self._add_reply(call, link)

    def _begin(self, history: _SplitHistory, known: set[int], inherited: set[int]) -> None:
        """Add all of the history. What stands earlier too, here or in the host, is marked as copied."""
        old = history.old + ([history.reply] if history.reply else [])
        messages = old + history.new
        for index, message in enumerate(messages):
            is_known = message.gist in known and (index < len(old) or message.is_instruction)
            is_inherited = message.gist in inherited and index < len(messages) - 1
            self._message(message, copied=is_known or is_inherited)

    def _go_on(self, history: _SplitHistory, link: Link) -> None:
        for message in history.old:
            if message.gist not in link.known and (link.added is None or not _is_edit(message)):
                self._message(message)
        if history.reply and self._reply and not self._reply.message.parts:
            # The previous call's span lacks its reply.
            self._reply.message = history.reply
            self._ask(self._reply)
        for message in history.new:
            if not (message.is_instruction and message.gist in link.known):
                self._message(message)

    def join(self, compacted: "Trajectory") -> None:
        """Go on with what followed a compaction."""
        # A result that came with the compacted history still answers the step before the boundary.
        for entry in compacted.entries:
            is_copy = entry.copied and self._asking and entry.message.gist == self._asking.message.gist
            if is_copy or not entry.message.parts:
                for _, result in entry.results:
                    self._answer(result)
        self._boundary(compacted.start)
        self.entries += compacted.entries
        self._asking, self._open_calls = compacted._asking, compacted._open_calls
        self.tools |= compacted.tools
        self.calls += compacted.calls
        self.incomplete += compacted.incomplete

    def _boundary(self, time: int | None, summaries: Sequence[str] = ()) -> None:
        notice = Message("system", (Text("The context was compacted."),))
        results = [(None, ToolResult("", "", (Text(text),))) for text in summaries]
        self.entries.append(TrajectoryStep(notice, time, results=[*results], extra=_BOUNDARY))
        self._asking = None

    def _ask(self, entry: TrajectoryStep) -> None:
        self._asking, self._open_calls = entry, OpenCalls(entry.message.tool_calls)

    def _message(self, message: Message, copied: bool = False) -> None:
        self.gists.add(message.gist)
        if message.role != "tool":
            self.entries.append(TrajectoryStep(message, copied=copied))
            if message.role == "assistant":
                self._ask(self.entries[-1])
        elif not self._answer(message.tool_results[0]):
            self.entries.append(
                TrajectoryStep(Message("system", ()), None, copied, results=[(None, message.tool_results[0])])
            )

    def _answer(self, result: ToolResult) -> bool:
        if self._asking is None or (at := self._open_calls.answer(result.call_id, result.name)) is None:
            return False
        self._asking.results.append((at, result))
        return True

    def _add_reply(self, call: Call, link: Link) -> TrajectoryStep:
        prompt, span = call.prompt, call.span
        parts = prompt.reply.parts if prompt.reply else ()
        if summaries := [part for part in parts if isinstance(part, Other) and part.is_summary]:
            # The provider compacted while it answered, and from here on reads nothing earlier.
            self._boundary(span.start_time, [part.text for part in summaries])
            self.entries += [
                TrajectoryStep(each, copied=True) for each in call.dialogue if each.is_instruction
            ]
            parts = tuple(part for part in parts if part not in summaries)
        # What an incomplete call seems to have dropped may be just what it lacks.
        knows_dropped = link.relation is Relation.CONTINUES and not call.lacks_messages
        extra = present(
            trace_id=f"{span.trace_id:032x}",
            span_id=call.span_id,
            error=call.error,
            incomplete=call.problem or None,
            dropped_from_context=link.dropped if knows_dropped and link.dropped else None,
        )
        entry = TrajectoryStep(
            Message("assistant", parts), span.end_time, False, prompt.tokens, prompt.model, extra=extra
        )
        self.entries.append(entry)
        self.gists.add(entry.message.gist)
        self._reply = entry
        self._ask(entry)
        self.tools |= {tool.name: tool for tool in prompt.tools}
        self.calls += 1
        if call.problem:
            self.incomplete.append(call.span_id)
        return entry


def _is_edit(message: Message) -> bool:
    """A reply or result that first shows up among old messages is an old one, masked or shortened."""
    return message.role in ("assistant", "tool", "unknown")
