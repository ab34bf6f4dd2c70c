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
    folder = _Folder(tree)
    for call in calls:
        folder.add(call)
    joined = _join_compacted(folder.trajectories)
    roots = [each for each in folder.roots if each not in joined]
    for each in roots:
        # What seemed a compaction was another conversation, and its instructions are its own.
        for entry in takewhile(lambda entry: entry.copied, each.entries):
            entry.copied = False
    return _with_side_calls_inside(roots)


class _Folder:
    """Gives each thread a trajectory, inside that of the conversation which delegated to it, if any."""

    def __init__(self, tree: Tree) -> None:
        self.trajectories: dict[Thread, Trajectory] = {}
        #: Those that nobody delegated to.
        self.roots: list[Trajectory] = []
        self._tree = tree
        self._threads = Threads()
        self._used_ids = Counter[str]()
        #: For each span, the latest reply inside it that was not delegated further down.
        self._latest: dict[SpanKey, tuple[TrajectoryStep, Trajectory]] = {}

    def add(self, call: Call) -> None:
        link, delegator = self._threads.add(call), call.caller.delegator
        # The call's span and its ancestors are its own conversation's, up to the span that delegated to it.
        line = [key_of(call.span), *map(key_of, self._tree.ancestors(call.span))]
        depth = line.index(delegator) if delegator else len(line)
        inherited: set[int] = set()
        if link.relation is not Relation.CONTINUES:
            self.trajectories[link.thread] = _open(call, self._used_ids)
            inherited = self._place(self.trajectories[link.thread], line[depth:])
        trajectory = self.trajectories[link.thread]
        reply = trajectory.add(call, link, inherited)
        for key in line[:depth]:
            self._latest[key] = reply, trajectory

    def _place(self, guest: Trajectory, above: list[SpanKey]) -> set[int]:
        """Put a new trajectory under its host or among the roots. Returns the host's gists."""
        for step, host in (self._latest[key] for key in above if key in self._latest):
            if _can_host(host.caller, guest.caller):
                step.delegated.append((_delegating_call(step, self._tree, guest.caller), guest))
                return host.gists
        self.roots.append(guest)
        return set()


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
        if trajectory in joined:
            continue
        for entry in trajectory.entries:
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
