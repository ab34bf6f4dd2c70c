"""Tell which calls are one conversation, from their messages and replies.

An index gives the few threads that a call might continue, `Fit` judges each, and the best one takes the call.

The engine matches calls to ledgers by a looser rule, which cannot serve here. It sees no replies and only
one worker's calls, and its wrong match costs only bytes.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.expiring import Expiring
from freshspan.prompts.joining.fit import Fit, Relation
from freshspan.prompts.joining.newcomer import Newcomer, Thread
from freshspan.spans.ancestry import SpanKey

__all__ = ["Link", "Relation", "Thread", "Threads"]

#: How many threads are tried for one sign. Thousands of conversations may open with the same words.
_TRIED = 8


class Link(NamedTuple):
    """A call's place in its conversation."""

    thread: Thread
    relation: Relation
    previous: SpanKey | None
    #: The gists of the messages that the previous call saw or wrote.
    known: set[int]
    #: How many messages, instructions aside, follow the previous call's prompt. None if that is not found.
    added: int | None
    #: How many messages of the previous call's history this one no longer has.
    dropped: int


class Threads:
    """Give it calls in the order in which they started."""

    def __init__(self) -> None:
        self._indexes = Expiring[_ThreadIndex]()

    def add(self, call: Call) -> Link:
        scope = call.caller.tenant, call.caller.delegator
        index = self._indexes.get(scope, call.span.start_time, call.tenant_ends, _ThreadIndex)
        newcomer = Newcomer(call)
        fits = [Fit(newcomer, thread, index.reply_counts) for thread in index.find(newcomer.signs())]
        possible = [fit for fit in fits if fit.relation is not Relation.OPENS]
        if possible:
            link = _follow(max(possible, key=Fit.merit), call)
        else:
            link = Link(
                Thread(call.caller), Relation.OPENS, previous=None, known=set(), added=None, dropped=0
            )
        newcomer.become_latest_of(link.thread)
        index.add(link.thread)
        return link


def _follow(fit: Fit, call: Call) -> Link:
    """Link the call to the thread, or to a successor of it if the call compacts it."""
    thread = fit.thread
    if fit.relation is Relation.CONTINUES and not fit.has_summary():
        relation = Relation.CONTINUES
        thread.successor = None
    else:
        relation = Relation.COMPACTS
        thread.successor = Thread(call.caller, setups=thread.setups)
    return Link(
        thread.successor or thread, relation, thread.latest, thread.context, fit.added(), fit.dropped()
    )


class _ThreadIndex:
    """The threads that one call might continue, by signs that such a call would have."""

    def __init__(self) -> None:
        self._by_sign: defaultdict[Hashable, list[Thread]] = defaultdict(list)
        #: How many calls have given each reply.
        self.reply_counts = Counter[int]()

    def add(self, thread: Thread) -> None:
        for sign in thread.signs:
            threads = self._by_sign[sign]
            if not threads or threads[-1] is not thread:
                threads.append(thread)
        if thread.reply:
            self.reply_counts[thread.reply.gist] += 1

    def find(self, signs: list[Hashable]) -> list[Thread]:
        """The latest first."""
        found: set[Thread] = set()
        for sign in self._by_sign.keys() & signs:
            found.update(self._latest_with(sign))
        return sorted(found, key=_by_time, reverse=True)

    def _latest_with(self, sign: Hashable) -> list[Thread]:
        """A thread that has moved on from the sign is struck off here."""
        threads = self._by_sign[sign]
        current: list[Thread] = []
        while threads and len(current) < _TRIED:
            thread = threads.pop()
            if sign in thread.signs and thread not in current:
                current.append(thread)
        threads.extend(reversed(current))
        if not threads:
            del self._by_sign[sign]
        return current


def _by_time(thread: Thread) -> tuple[int, int, int]:
    trace_id, span_id, start_time = thread.latest or (0, 0, 0)
    return start_time, span_id, trace_id
