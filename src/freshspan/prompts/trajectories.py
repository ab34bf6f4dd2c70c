"""Fold a conversation's calls into one trajectory, in which each message stands once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from freshspan import _sdk
from freshspan.prompts.calls import Call
from freshspan.prompts.chat import answered
from freshspan.prompts.dialogue import dialogue
from freshspan.prompts.model import Message, Other, Text, Tokens, Tool, ToolCall, ToolResult
from freshspan.prompts.threads import Link, Step, Thread, Threads, mark
from freshspan.prompts.tree import Key, Place, Tree, key_of
from freshspan.prompts.values import present, word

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
        if link.step is Step.COMPACTS:
            self._add_results_only(messages, link)
            self._boundary(call)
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

    def _add_results_only(self, messages: Sequence[Message], link: Link) -> None:
        """Results that arrive with a compacted history still answer the step before the boundary."""
        for message in messages[link.resumes :] if link.resumes is not None else ():
            for result in message.tool_results:
                self._answer(result)

    def _boundary(self, call: Call, summaries: Sequence[str] = ()) -> None:
        notice = Message("system", (Text("The context was compacted."),))
        results = [(None, ToolResult("", "", (Text(text),))) for text in summaries]
        self.entries.append(Entry(notice, call.restored.span.start_time, results=[*results], extra=_BOUNDARY))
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
            self._boundary(call, [part.text for part in summaries])
            self.entries += [Entry(each, copied=True) for each in messages if each.is_instruction]
            parts = tuple(part for part in parts if part not in summaries)
        extra = present(
            trace_id=f"{span.context.trace_id:032x}",
            span_id=call.span_id,
            error=None if span.status.is_ok else span.status.description or "error",
            incomplete=call.problem or None,
            dropped_from_context=(link.step is Step.CONTINUES and not call.problem and link.dropped) or None,
        )
        entry = Entry(
            Message("assistant", parts), span.end_time, False, prompt.tokens, prompt.model, extra=extra
        )
        self.entries.append(entry)
        self._reply = self._asking = entry
        self.tools = {**self.tools, **{tool.name: tool for tool in prompt.tools}}
        self.calls += 1
        self.incomplete += [call.span_id] if call.problem else []
        return entry


def _is_edit(message: Message) -> bool:
    """A reply or result that first shows up among old messages is an old one, masked or shortened."""
    return message.role in ("assistant", "tool", "unknown")


def fold(calls: Iterable[Call], tree: Tree) -> list[Trajectory]:
    """One trajectory for each conversation, with those of its sub-agents and side calls inside."""
    threads, roots, ids = Threads(), [], Counter[str]()
    trajectories: dict[Thread, Trajectory] = {}
    #: For each span, the latest reply inside it that was not delegated further down.
    latest: dict[Key, tuple[Entry, Thread]] = {}
    # Each call is read anew, so equal messages would otherwise be held once for every step that has them.
    held: dict[Message, Message] = {}
    for call in calls:
        span = call.restored.span
        place = tree.place(span)
        messages = [held.get(each) or held.setdefault(each, _bare(each)) for each in dialogue(call.prompt)]
        link = threads.add(call, messages, place)
        delegator, inherited = place.scope.delegator, set[int]()
        if link.step is Step.OPENS:
            trajectories[link.thread] = opened = _open(call, place, ids)
            above = (delegator, *tree.ancestors(delegator)) if delegator else ()
            host = next(
                (latest[key] for key in above if key in latest and not _alike(latest[key][1], place)), None
            )
            if host and delegator:
                host[0].delegated.append((_delegating_call(host[0], tree, delegator), opened))
                inherited = trajectories[host[1]].marks
            else:
                roots.append(opened)
        entry = trajectories[link.thread].add(call, messages, link, inherited)
        for key in (key_of(span), *tree.ancestors(key_of(span))):
            if key == delegator:
                break
            latest[key] = (entry, link.thread)
    return _with_side_calls_inside(roots)


def _alike(thread: Thread, place: Place) -> bool:
    return thread.place.scope.delegator == place.scope.delegator


def _bare(message: Message) -> Message:
    return Message(message.role, message.parts, message.name)


def _open(call: Call, place: Place, ids: Counter[str]) -> Trajectory:
    # Span ids may repeat, and a trajectory's must not.
    ids[call.span_id] += 1
    unique = call.span_id + (f"-{ids[call.span_id]}" if ids[call.span_id] > 1 else "")
    span = call.restored.span
    service = span.resource.attributes
    name = place.agent_name or word(service, "service.name") or "unknown"
    version = word(service, "service.version") or "unknown"
    return Trajectory(unique, place, name, version, span.start_time or 0)


def _delegating_call(host: Entry, tree: Tree, delegator: Key) -> int | None:
    """The index of the tool call that the delegating span carries out."""
    span = tree.spans[delegator]
    attributes = _sdk.attributes_of(span)
    call_id = word(attributes, "gen_ai.tool.call.id", "tool.id", "tool_call.id")
    name = word(attributes, "gen_ai.tool.name", "tool.name") or span.name
    taken = {index for index, each in host.delegated if each.place.scope.delegator != delegator}
    calls: list[tuple[int, ToolCall]] = list(enumerate(host.message.tool_calls))
    by_id = (index for index, call in calls if call_id and call.id == call_id)
    by_name = (index for index, call in calls if call.name == name and index not in taken)
    return next(by_id, next(by_name, None))


def _with_side_calls_inside(roots: list[Trajectory]) -> list[Trajectory]:
    """A lone call beside a session's conversation (a title, a guardrail, a summary) is part of that run."""
    main: dict[object, Trajectory] = {}
    for each in sorted(roots, key=lambda each: each.calls):
        if each.calls > 1 and (each.place.scope.session or each.place.agent):
            main[_owner(each.place)] = each
    kept = []
    for each in roots:
        host = main.get(_owner(each.place))
        if host is None or each.calls > 1:
            kept.append(each)
            continue
        earlier = (
            i for i in reversed(range(len(host.entries))) if 0 < (host.entries[i].time or 0) <= each.start
        )
        notice = Entry(Message("system", (Text("A model call outside the conversation."),)), each.start)
        notice.delegated.append((None, each))
        host.entries.insert(next(earlier, -1) + 1, notice)
    return kept


def _owner(place: Place) -> object:
    return place.scope, None if place.scope.session else place.agent
