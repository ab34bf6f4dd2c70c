"""Fold stored calls into trajectories, each with those of its sub-agents inside."""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from freshspan.conventions.calls import RUN_SESSION
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.dialogue import OpenCalls
from freshspan.prompts.joining.threads import Relation, Thread, Threads
from freshspan.prompts.joining.tree import CallSite, Tree
from freshspan.prompts.model import Message, Text
from freshspan.prompts.values import word
from freshspan.prompts.writing.trajectories import Trajectory, TrajectoryStep
from freshspan.spans.ancestry import SpanKey, key_of


def fold(calls: Iterable[Call], tree: Tree) -> list[Trajectory]:
    """One trajectory for each conversation, with those of its sub-agents and side calls inside."""
    threads, roots, ids = Threads(), [], Counter[str]()
    trajectories: dict[Thread, Trajectory] = {}
    #: For each span, the latest reply inside it that was not delegated further down.
    latest: dict[SpanKey, tuple[TrajectoryStep, Trajectory]] = {}
    for call in calls:
        link, caller, inherited = threads.add(call), call.caller, set[int]()
        line = [key_of(call.span), *map(key_of, tree.ancestors(call.span))]
        depth = line.index(caller.delegator) if caller.delegator else len(line)
        if link.relation is not Relation.CONTINUES:
            trajectories[link.thread] = opened = _open(call, ids)
            hosts = (latest[key] for key in line[depth:] if key in latest)
            if host := next((each for each in hosts if _can_host(each[1].caller, caller)), None):
                host[0].delegated.append((_delegating_call(host[0], tree, caller), opened))
                inherited = host[1].gists
            else:
                roots.append(opened)
        trajectory = trajectories[link.thread]
        latest |= dict.fromkeys(line[:depth], (trajectory.add(call, link, inherited), trajectory))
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


def _can_host(host: CallSite, guest: CallSite) -> bool:
    """One trace may serve several tenants, whose calls must not end up in one trajectory."""
    tenant = guest.tenant
    if guest.session_key == RUN_SESSION:
        tenant = tenant._replace(session=host.tenant.session)
    return host.tenant == tenant and host.delegator != guest.delegator


def _open(call: Call, ids: Counter[str]) -> Trajectory:
    # Span ids may repeat, and a trajectory's must not.
    ids[span_id := call.span_id] += 1
    unique = span_id + (f"-{ids[span_id]}" if ids[span_id] > 1 else "")
    resource = call.span.origin.resource
    name = call.caller.agent_name or word(resource, "service.name") or "unknown"
    return Trajectory(
        unique, call.caller, name, word(resource, "service.version") or "unknown", call.span.start_time
    )


def _delegating_call(host: TrajectoryStep, tree: Tree, caller: CallSite) -> int | None:
    """The index of the tool call that the delegating span carries out."""
    open_calls, index = OpenCalls(host.message.tool_calls), None
    delegators = [*(each.caller.delegator for _, each in host.delegated), caller.delegator]
    for delegator in dict.fromkeys(delegators):
        call_id, name = tree.tool_calls.get(delegator, ("", "")) if delegator else ("", "")
        index = open_calls.answer(call_id, name) if name else None
        if delegator == caller.delegator:
            break
    return index


def _with_side_calls_inside(roots: list[Trajectory]) -> list[Trajectory]:
    """A lone call beside a session's conversation (a title, a guardrail, a summary) is part of that run."""
    main: dict[object, Trajectory] = {}
    for each in sorted(roots, key=lambda each: each.calls):
        if each.calls > 1 and (each.caller.tenant.session or each.caller.agent):
            main[_owner(each.caller)] = each
    kept = []
    for each in roots:
        host = main.get(_owner(each.caller))
        if host is None or each.calls > 1:
            kept.append(each)
            continue
        earlier = (
            i for i in reversed(range(len(host.entries))) if 0 < (host.entries[i].time or 0) <= each.start
        )
        notice = TrajectoryStep(
            Message("system", (Text("A model call outside the conversation."),)), each.start
        )
        notice.delegated.append((None, each))
        host.entries.insert(next(earlier, -1) + 1, notice)
    return kept


def _owner(caller: CallSite) -> object:
    return caller.tenant, caller.delegator, None if caller.tenant.session else caller.agent
