"""Fold stored calls into trajectories, each with those of its sub-agents inside."""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from freshspan.prompts.calls import Call
from freshspan.prompts.dialogue import dialogue
from freshspan.prompts.model import Message, Text, ToolCall
from freshspan.prompts.threads import Step, Thread, Threads
from freshspan.prompts.trajectories import Entry, Trajectory
from freshspan.prompts.tree import Key, Place, Tree, key_of
from freshspan.prompts.values import word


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
        if link.step is not Step.CONTINUES:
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
    joined = _join_compacted(trajectories)
    roots = [each for each in roots if each not in joined]
    for each in roots:
        # What seemed a compaction was another conversation, and its instructions are its own.
        for entry in takewhile(lambda entry: entry.copied, each.entries):
            entry.copied = False
    return _with_side_calls_inside(roots)


def _join_compacted(trajectories: dict[Thread, Trajectory]) -> set[Trajectory]:
    """Append each trajectory that took another's place to that one, and return those appended."""
    joined = set()
    for thread, trajectory in trajectories.items():
        successor = None if trajectory in joined else thread.successor
        while successor:
            trajectory.join(trajectories[successor])
            joined.add(trajectories[successor])
            successor = successor.successor
    for trajectory in trajectories.values():
        for entry in () if trajectory in joined else trajectory.entries:
            entry.delegated = [pair for pair in entry.delegated if pair[1] not in joined]
    return joined


def _alike(thread: Thread, place: Place) -> bool:
    return thread.place.scope.delegator == place.scope.delegator


def _bare(message: Message) -> Message:
    return Message(message.role, message.parts, message.name)


def _open(call: Call, place: Place, ids: Counter[str]) -> Trajectory:
    # Span ids may repeat, and a trajectory's must not.
    ids[call.span_id] += 1
    unique = call.span_id + (f"-{ids[call.span_id]}" if ids[call.span_id] > 1 else "")
    span = call.restored.span
    service = span.origin.resource
    name = place.agent_name or word(service, "service.name") or "unknown"
    version = word(service, "service.version") or "unknown"
    return Trajectory(unique, place, name, version, span.start_time)


def _delegating_call(host: Entry, tree: Tree, delegator: Key) -> int | None:
    """The index of the tool call that the delegating span carries out."""
    span = tree.spans[delegator]
    attributes = span.attributes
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
