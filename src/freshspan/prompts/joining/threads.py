"""Tell which calls are one conversation, from their messages and replies.

The engine matches calls to ledgers by a looser rule, which cannot serve here. It sees no replies and only
one worker's calls, and its wrong match costs bytes. A wrong match here shows one person's words as
another's. So without a session or an agent in common, a call must go on exactly where a thread stopped.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate, chain
from typing import NamedTuple

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.expiring import Expiring
from freshspan.prompts.joining.tree import CallSite
from freshspan.prompts.model import Message, leading_instructions
from freshspan.spans.ancestry import SpanKey, key_of

#: How many threads are tried for one sign. Thousands of conversations may open with the same words.
_TRIED = 8
#: A reply of this many characters that one call alone has given tells whose conversation it is.
_TELLING = 40
_NO_SETUP = hash(())


class Relation(Enum):
    """How a call stands to the one before it."""

    OPENS = auto()
    CONTINUES = auto()
    #: It opens a thread, with a shorter history that seems to replace another thread's.
    COMPACTS = auto()


@dataclass(eq=False)
class Thread:
    """A conversation between compactions, as of its latest call. Messages are held as their gists."""

    caller: CallSite
    latest: SpanKey | None = None
    ledger: str | None = None
    #: Without instructions.
    history: Sequence[int] = ()
    reply: Message | None = None
    #: The latest call's instructions, history and reply.
    context: set[int] = field(default_factory=set)
    #: Its last few replies, except those that their prompts already held, as a few-shot example may.
    own_replies: tuple[int, ...] = ()
    #: Each set of instructions (or with none, of tools) that it has run under.
    setups: frozenset[int] = frozenset()
    #: By what it can be found.
    signs: tuple[Hashable, ...] = ()
    #: The thread that seems to be this one, compacted. Should this one go on, that was another conversation.
    successor: "Thread | None" = None


class Link(NamedTuple):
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
        self._indexes = Expiring[_Index]()

    def add(self, call: Call) -> Link:
        caller = call.caller
        index = self._indexes.get(
            (caller.tenant, caller.delegator), call.span.start_time, call.tenant_ends, _Index
        )
        newcomer = _Newcomer(call, index.replies)
        ranked = list(filter(None, map(newcomer.rank, index.find(newcomer.signs()))))
        if not ranked:
            link = Link(Thread(caller), Relation.OPENS, None, set(), None, 0)
        else:
            (continues, *_), thread, resumes = max(ranked, key=lambda each: each.merit)
            relation = (
                Relation.CONTINUES if continues and not newcomer.summarises(thread) else Relation.COMPACTS
            )
            thread.successor = Thread(caller, setups=thread.setups) if relation is Relation.COMPACTS else None
            added = None if resumes is None else len(newcomer.history) - resumes
            kept = newcomer.history[:resumes]
            dropped = 0 if kept == thread.history else (Counter(thread.history) - Counter(kept)).total()
            link = Link(thread.successor or thread, relation, thread.latest, thread.context, added, dropped)
        newcomer.advance(link.thread)
        index.add(link.thread)
        return link


class _Index:
    """The threads that one call might continue, by signs that such a call would have."""

    def __init__(self) -> None:
        self._by_sign: defaultdict[Hashable, list[Thread]] = defaultdict(list)
        #: How many calls have given each reply.
        self.replies: dict[int, int] = {}

    def add(self, thread: Thread) -> None:
        for sign in thread.signs:
            if thread not in (threads := self._by_sign[sign])[-1:]:
                threads.append(thread)
        if thread.reply:
            self.replies[thread.reply.gist] = self.replies.get(thread.reply.gist, 0) + 1

    def find(self, signs: list[Hashable]) -> list[Thread]:
        """The latest first. A thread that has moved on from a sign is struck off here."""
        found: set[Thread] = set()
        for sign in self._by_sign.keys() & signs:
            threads, current = self._by_sign[sign], list[Thread]()
            while threads and len(current) < _TRIED:
                if sign in (thread := threads.pop()).signs and thread not in current:
                    current.append(thread)
            found.update(current)
            threads += reversed(current)
            if not threads:
                del self._by_sign[sign]
        return sorted(found, key=lambda thread: (thread.latest or ())[::-1], reverse=True)


class _Match(NamedTuple):
    merit: tuple[int, ...]
    thread: Thread
    resumes: int | None


class _Newcomer:
    """A call that is looking for its thread."""

    def __init__(self, call: Call, replies: dict[int, int]) -> None:
        self._call, self._replies = call, replies
        self._instructions = leading_instructions(call.dialogue)
        self._spoken = [each for each in call.dialogue if not each.is_instruction]
        self.history = [each.gist for each in self._spoken]
        self._present = set(self.history)
        self._setup = hash(tuple([each.gist for each in self._instructions]) or call.prompt.tools)
        owner = call.caller.tenant.session or call.caller.agent
        self._own_signs = tuple(filter(None, (call.restored.ledger, owner, call.span.trace_id)))

    def signs(self) -> list[Hashable]:
        # A sum finds a thread by its whole prompt, even if each of its messages is a common one.
        return [*self._own_signs, *self._present, *accumulate(self.history, initial=self._setup)]

    def advance(self, thread: Thread) -> None:
        """Make this the thread's latest call."""
        call, reply = self._call, self._call.prompt.reply
        thread.caller, thread.latest, thread.ledger = call.caller, key_of(call.span), call.restored.ledger
        thread.history, thread.reply = self.history, reply
        thread.setups |= {self._setup}
        if reply and reply.gist not in self._present:
            thread.own_replies = (*thread.own_replies[-2:], reply.gist)
        # What an incomplete call lacks is probably still in its history.
        context = self._present | thread.context if call.lacks_messages else self._present
        if len(self._spoken) + len(self._instructions) < len(call.dialogue):
            context.update([each.gist for each in call.dialogue])
        context.update([each.gist for each in (*self._instructions, reply) if each])
        thread.context, whole = context, sum(self.history, self._setup)
        last = (*self.history[-1:], whole, *((reply.gist, whole + reply.gist) if reply else ()))
        thread.signs = (*self._own_signs, *thread.own_replies[:-1], *last)

    def rank(self, thread: Thread) -> _Match | None:
        """How well the call would follow the thread. None if it cannot."""
        resumes = self._resumes(thread)
        has_grown = self.history[:resumes] == thread.history
        shared = len(thread.history) if has_grown else sum(map(self._present.__contains__, thread.history))
        relation = self._relation(thread, resumes, shared)
        if relation is Relation.OPENS:
            return None
        follows = resumes is not None and resumes < len(self.history)
        shared += thread.reply is not None and thread.reply.gist in self._present
        ties = has_grown, self._setup in thread.setups, self._in_trace(thread)
        return _Match((relation is Relation.CONTINUES, follows, shared, *ties), thread, resumes)

    def summarises(self, thread: Thread) -> bool:
        """Whether the history got shorter, with something new before messages that it kept."""
        if self._call.lacks_messages or len(self.history) >= len(thread.history):
            return False
        kept = [each.gist in thread.context for each in self._spoken if each.role in ("user", "assistant")]
        return False in kept and True in kept[kept.index(False) :]

    def _relation(self, thread: Thread, resumes: int | None, shared: int) -> Relation:
        """How this call would stand to the thread, were there no other."""
        call, caller = self._call, self._call.caller
        same_owner = bool(caller.tenant.session or (caller.agent and caller.agent == thread.caller.agent))
        if call.lacks_messages and thread.ledger and call.restored.ledger == thread.ledger:
            return Relation.CONTINUES
        if not same_owner and (resumes is None or not self._is_no_stranger(thread, resumes)):
            return Relation.OPENS
        answered = not self._present.isdisjoint(thread.own_replies)
        if 2 * shared >= len(thread.history) and (shared or answered):
            return Relation.CONTINUES
        same_setup = self._setup in thread.setups
        if same_owner and same_setup and answered and len(self.history) > len(thread.history):
            # Some frameworks reword a question once it is history.
            return Relation.CONTINUES
        if call.lacks_messages:
            # What it shares may be just what it lacks.
            return Relation.CONTINUES if answered or (same_owner and same_setup) else Relation.OPENS
        if thread.successor or not same_setup:
            return Relation.OPENS
        has_shrunk = len(self.history) < len(thread.history)
        if same_owner and has_shrunk and (self._setup != _NO_SETUP or self._quotes(thread)):
            return Relation.COMPACTS
        return Relation.COMPACTS if answered and self._has_last_of(thread) else Relation.OPENS

    def _is_no_stranger(self, thread: Thread, resumes: int) -> bool:
        """Strangers may say the same and be told the same. Only what else they have said sets them apart."""
        reply, following = thread.reply, self._spoken[resumes : resumes + 1]
        if not following:
            # The same prompt again is a retry only if the first got no reply, or is part of the same work.
            return (
                self._call.lacks_messages or (not reply and len(self.history) > 1) or self._in_trace(thread)
            )
        if reply and following[0].role == "assistant" and not _resembles(reply, following[0]):
            return False
        has_grown = self.history[:resumes] == thread.history and self._setup in thread.setups
        if has_grown or self._call.lacks_messages:
            return True
        # The prompt was edited, or is someone else's. A reply that only this thread got tells which.
        unique = [each for each in thread.own_replies if each in self._present and self._replies[each] == 1]
        if reply and reply.gist in unique:
            is_telling = len(reply.text) >= _TELLING or any(each.id for each in reply.tool_calls)
            if is_telling or self._has_last_of(thread):
                return True
        unknown = [each for each in self._spoken[:resumes] if each.gist not in thread.context]
        return bool(unique or not thread.own_replies) and all(each.role != "user" for each in unknown)

    def _resumes(self, thread: Thread) -> int | None:
        """The position in the history that follows the thread's latest prompt."""
        history, reply, length = self.history, thread.reply, len(thread.history)
        if length and history[:length] == thread.history:
            return length
        if reply and reply.gist in self._present and reply.gist not in thread.history:
            return len(history) - 1 - history[::-1].index(reply.gist)
        if self._present.isdisjoint(thread.history[-2:]):
            return None
        replies = [at for at in range(len(history) - 1, 0, -1) if self._spoken[at].role == "assistant"]
        after_last = (at for at in replies if history[at - 1] == thread.history[-1])
        # After a prefill, the reply comes back joined to what was the last message.
        after_prefill = (
            at
            for at in replies
            if history[at - 1] in thread.history[-2:-1] and history[at] not in thread.context
            if reply and _resembles(reply, self._spoken[at])
        )
        return next(chain(after_last, after_prefill), None)

    def _has_last_of(self, thread: Thread) -> bool:
        return bool(thread.history) and thread.history[-1] in self.history[:-1]

    def _in_trace(self, thread: Thread) -> bool:
        return thread.latest is not None and thread.latest[0] == self._call.span.trace_id

    def _quotes(self, thread: Thread) -> bool:
        """Whether the thread's last reply, which may have been a summary, is inside one of the messages."""
        text = thread.reply.text if thread.reply else ""
        return bool(text) and any(text in each.text for each in self._call.dialogue)


def _resembles(one: Message, other: Message) -> bool:
    """Whether these may be one reply. Applications trim it, add to it, or write its JSON anew."""
    if one.gist == other.gist:
        return True
    ids = [{call.id for call in each.tool_calls if call.id} for each in (one, other)]
    if all(ids):
        return not ids[0].isdisjoint(ids[1])
    texts = [one.text, other.text]
    if one.tool_calls and other.tool_calls:
        texts = [each.tool_calls[0].name + each.tool_calls[0].arguments for each in (one, other)]
    shorter, longer = sorted(("".join(filter(str.isalnum, text)) for text in texts), key=len)
    return shorter in longer
