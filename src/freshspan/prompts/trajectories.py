"""A conversation as a list of steps, in which each message stands once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from freshspan.prompts.calls import Call
from freshspan.prompts.chat import answered
from freshspan.prompts.model import Message, Other, Text, Tokens, Tool, ToolResult
from freshspan.prompts.threads import Link, Step, mark
from freshspan.prompts.tree import Place
from freshspan.prompts.values import present

_BOUNDARY = {"context_management": {"type": "compaction", "boundary": "replace"}}


@dataclass(eq=False, slots=True)
class Entry:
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


@dataclass(eq=False)
class Trajectory:
    id: str
    place: Place
    name: str
    version: str
    start: int
    entries: list[Entry] = field(default_factory=list)
    tools: dict[str, Tool] = field(default_factory=dict)
    calls: int = 0
    incomplete: list[str] = field(default_factory=list)
    #: The mark of every message that its calls saw.
    marks: set[int] = field(default_factory=set)
    #: The reply of the latest call, and the step whose tool calls the next results answer.
    _reply: Entry | None = None
    _asking: Entry | None = None

    def add(self, call: Call, messages: Sequence[Message], link: Link, inherited: set[int]) -> Entry:
        """Add what a call's history has that is new, then its reply."""
        for index, (message, known) in enumerate(zip(messages, link.known, strict=True)):
            if link.step is not Step.CONTINUES:
                self._message(message, known or (mark(message) in inherited and index < len(messages) - 1))
            elif index == link.resumes and message.role == "assistant" and self._reply:
                # The previous reply, though the application may have reworded it or its span lack it.
                if not self._reply.message.parts:
                    self._reply.message = message
            elif not known and (link.resumes is None or index >= link.resumes or not _is_edit(message)):
                self._message(message)
        self.marks |= link.thread.context
        return self._add_reply(call, messages, link)

    def join(self, compacted: "Trajectory") -> None:
        """Go on with what followed a compaction."""
        # A result that came with the compacted history still answers the step before the boundary.
        for entry in compacted.entries:
            if self._asking and (
                not entry.message.parts
                or (entry.copied and mark(entry.message) == mark(self._asking.message))
            ):
                for _, result in entry.results:
                    self._answer(result)
        self._boundary(compacted.start)
        self.entries += compacted.entries
        self._asking = compacted._asking
        self.tools |= compacted.tools
        self.calls += compacted.calls
        self.incomplete += compacted.incomplete

    def _boundary(self, time: int | None, summaries: Sequence[str] = ()) -> None:
        notice = Message("system", (Text("The context was compacted."),))
        results = [(None, ToolResult("", "", (Text(text),))) for text in summaries]
        self.entries.append(Entry(notice, time, results=[*results], extra=_BOUNDARY))
        self._asking = None

    def _message(self, message: Message, copied: bool = False) -> None:
        if message.role != "tool":
            self.entries.append(Entry(message, copied=copied))
            if message.role == "assistant":
                self._asking = self.entries[-1]
        elif not self._answer(message.tool_results[0]):
            self.entries.append(
                Entry(Message("system", ()), None, copied, results=[(None, message.tool_results[0])])
            )

    def _answer(self, result: ToolResult) -> bool:
        if self._asking is None:
            return False
        taken = {index for index, _ in self._asking.results}
        waiting = [(i, call) for i, call in enumerate(self._asking.message.tool_calls) if i not in taken]
        call = answered([call for _, call in waiting], result)
        if call:
            self._asking.results.append((next(i for i, each in waiting if each is call), result))
        return call is not None

    def _add_reply(self, call: Call, messages: Sequence[Message], link: Link) -> Entry:
        prompt, span = call.prompt, call.restored.span
        parts = prompt.reply.parts if prompt.reply else ()
        if summaries := [part for part in parts if isinstance(part, Other) and part.is_summary]:
            # The provider compacted while it answered, and from here on reads nothing earlier.
            self._boundary(span.start_time, [part.text for part in summaries])
            self.entries += [Entry(each, copied=True) for each in messages if each.is_instruction]
            parts = tuple(part for part in parts if part not in summaries)
        extra = present(
            trace_id=f"{span.trace_id:032x}",
            span_id=call.span_id,
            error=call.error,
            incomplete=call.problem or None,
            dropped_from_context=(link.step is Step.CONTINUES and not call.problem and link.dropped) or None,
        )
        entry = Entry(
            Message("assistant", parts), span.end_time, False, prompt.tokens, prompt.model, extra=extra
        )
        self.entries.append(entry)
        self._reply = self._asking = entry
        self.tools |= {tool.name: tool for tool in prompt.tools}
        self.calls += 1
        self.incomplete += [call.span_id] if call.problem else []
        return entry


def _is_edit(message: Message) -> bool:
    """A reply or result that first shows up among old messages is an old one, masked or shortened."""
    return message.role in ("assistant", "tool", "unknown")
