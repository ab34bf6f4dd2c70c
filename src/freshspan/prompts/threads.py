"""Tell which calls are one conversation, from their messages. Stock spans have nothing else to go by."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from freshspan.prompts.calls import Call
from freshspan.prompts.model import Message, leading_instructions
from freshspan.prompts.tree import Key, Place, Scope, key_of

#: How many threads are tried for one sign. Thousands of conversations may open with the same words.
_TRIED = 16


class Step(Enum):
    """How a call stands to the one before it."""

    OPENS = auto()
    CONTINUES = auto()
    #: It opens a thread, with a shorter history that seems to replace another thread's.
    COMPACTS = auto()


@dataclass(eq=False)
class Thread:
    """A conversation as of its latest call. Messages are held as their `mark`s."""

    place: Place
    latest: Key | None = None
    ledger: str | None = None
    history: Sequence[int] = ()
    reply: int | None = None
    #: That reply in full, to know it again once it has been reworded.
    said: Message | None = None
    #: The latest call's instructions, history and reply.
    context: set[int] = field(default_factory=set)
    #: Its last few replies, except those that their prompts already held, as a few-shot example may.
    own_replies: deque[int] = field(default_factory=lambda: deque(maxlen=3))
    #: Each set of instructions (or with none, of tools) that it has run under.
    setups: set[int] = field(default_factory=set)
    #: The thread that seems to be this one, compacted. Should this one go on, that was another conversation.
    successor: "Thread | None" = None


class Link(NamedTuple):
    thread: Thread
    step: Step
    previous: Key | None
    #: For each message, whether the previous call saw or wrote it.
    known: list[bool]
    #: The index of the first message after the previous call's prompt, if that could be found.
    resumes: int | None
    #: How many messages of the previous call's history this one no longer has.
    dropped: int


def mark(message: Message) -> int:
    """The same for a reply and for its copy in later histories, which may lack its reasoning."""
    if message.role != "assistant":
        return hash(message)
    return hash((message.text, *(call.id or call for call in message.tool_calls)))


class Threads:
    """Give it calls in the order in which they started."""

    def __init__(self) -> None:
        self._by_sign: dict[tuple[Scope, object], list[Thread]] = {}

    def add(self, call: Call, messages: Sequence[Message], place: Place) -> Link:
        marks = list(map(mark, messages))
        history = [each for each, message in zip(marks, messages, strict=True) if not message.is_instruction]
        setup = hash(leading_instructions(messages) or call.prompt.tools)
        seen = _Seen(call, messages, history, set(history), setup, place)

        signs = (*history, call.restored.ledger, place.scope.session or place.agent)
        candidates = {t: None for sign in signs for t in self._by_sign.get((place.scope, sign), ())}
        ranked = [(rank, thread) for thread in reversed(candidates) if (rank := seen.rank(thread))]
        rank, thread = max(ranked, key=lambda pair: pair[0], default=(None, Thread(place)))
        step = Step.OPENS
        if rank:
            step = Step.CONTINUES if rank.continues and not seen.summarises(thread) else Step.COMPACTS

        link = _link(thread, step, marks, messages)
        thread.successor = Thread(place, setups=set(thread.setups)) if step is Step.COMPACTS else None
        link = link._replace(thread=thread.successor or thread)
        self._advance(link.thread, seen, marks)
        return link

    def _advance(self, thread: Thread, seen: "_Seen", marks: Sequence[int]) -> None:
        call, reply = seen.call, seen.call.prompt.reply
        thread.place, thread.ledger = seen.place, call.restored.ledger
        thread.latest = key_of(call.restored.span)
        thread.history, thread.reply = seen.history, mark(reply) if reply else None
        thread.said = reply
        # What an incomplete call lacks is probably still in its history.
        thread.context = {*marks, *(thread.context if call.problem else ())}
        thread.setups.add(seen.setup)
        if thread.reply is not None:
            if thread.reply not in seen.present:
                thread.own_replies.append(thread.reply)
            thread.context.add(thread.reply)
        owner = seen.place.scope.session or seen.place.agent
        for sign in (*seen.history[-1:], thread.reply, thread.ledger, owner):
            if sign is not None:
                others = [
                    each for each in self._by_sign.get((seen.place.scope, sign), ()) if each is not thread
                ]
                self._by_sign[seen.place.scope, sign] = [*others[1 - _TRIED :], thread]


class _Rank(NamedTuple):
    continues: bool
    follows_last: bool
    shared: int


class _Seen(NamedTuple):
    """A call that is looking for its thread."""

    call: Call
    messages: Sequence[Message]
    history: list[int]
    present: set[int]
    setup: int
    place: Place

    def rank(self, thread: Thread) -> _Rank | None:
        shared = sum(each in self.present for each in thread.history)
        follows_last = any(each in thread.history[-1:] for each in self.history[:-1])
        step = self._step_from(thread, shared, follows_last)
        if step is Step.OPENS:
            return None
        return _Rank(step is Step.CONTINUES, follows_last, shared + (thread.reply in self.present))

    def _step_from(self, thread: Thread, shared: int, follows_last: bool) -> Step:
        """How this call would stand to the thread, were there no other."""
        answered = not self.present.isdisjoint(thread.own_replies)
        # With neither a session nor an agent in common, strangers may share all but the last messages.
        same_owner = bool(
            self.place.scope.session or (self.place.agent and self.place.agent == thread.place.agent)
        )
        if not (same_owner or answered or self.call.problem) and self._has_another_reply(thread):
            return Step.OPENS
        if 2 * shared >= len(thread.history) and ((same_owner and shared) or follows_last or answered):
            return Step.CONTINUES
        same_setup = self.setup in thread.setups
        if same_owner and same_setup and answered and len(self.history) > len(thread.history):
            # Some frameworks reword a question once it is history.
            return Step.CONTINUES
        if self.call.problem:
            # What it shares may be just what it lacks.
            same_ledger = thread.ledger is not None and self.call.restored.ledger == thread.ledger
            return Step.CONTINUES if same_ledger or answered or (same_owner and same_setup) else Step.OPENS
        if thread.successor or not same_setup:
            return Step.OPENS
        has_setup = self.setup != hash(())
        shrank = (
            same_owner and len(self.history) < len(thread.history) and (has_setup or self._quotes(thread))
        )
        return Step.COMPACTS if shrank or (answered and follows_last) else Step.OPENS

    def summarises(self, thread: Thread) -> bool:
        """Whether the history got shorter, with something new before messages that it kept."""
        if self.call.problem or len(self.history) >= len(thread.history):
            return False
        spoken = (each for each in self.messages if each.role in ("user", "assistant"))
        kept = [mark(each) in thread.context for each in spoken]
        return False in kept and True in kept[kept.index(False) :]

    def _quotes(self, thread: Thread) -> bool:
        """Whether the thread's last reply, which may have been a summary, is inside one of the messages."""
        text = thread.said.text if thread.said else ""
        return bool(text) and any(text in each.text for each in self.messages)

    def _has_another_reply(self, thread: Thread) -> bool:
        """Whether the thread's last message got some other reply here, as it would for a stranger."""
        spoken = (each for each in self.messages if not each.is_instruction)
        last = thread.history[-1:]
        replies = [b for a, b in pairwise(spoken) if b.role == "assistant" and mark(a) in last]
        return bool(replies and (said := thread.said) and not any(_resembles(said, r) for r in replies))


def _resembles(one: Message, other: Message) -> bool:
    """Whether these may be one reply. Applications trim it, add to it, or write its JSON anew."""
    ids = [{call.id for call in each.tool_calls if call.id} for each in (one, other)]
    if all(ids):
        return not ids[0].isdisjoint(ids[1])
    shorter, longer = sorted(("".join(filter(str.isalnum, each.text)) for each in (one, other)), key=len)
    return shorter in longer


def _link(thread: Thread, step: Step, marks: list[int], messages: Sequence[Message]) -> Link:
    known = [each in thread.context for each in marks]
    resumes = _resumes(thread, marks, messages)
    if resumes is not None:
        # Whatever follows is new even if it was said before, as "continue" often was.
        for index in range(resumes, len(marks)):
            known[index] = known[index] and messages[index].is_instruction
        if marks[resumes : resumes + 1] == [thread.reply]:
            known[resumes] = True
    dropped = (Counter(thread.history) - Counter(marks[:resumes])).total()
    return Link(thread, step, thread.latest, known, resumes, dropped)


def _resumes(thread: Thread, marks: list[int], messages: Sequence[Message]) -> int | None:
    spoken = [index for index, message in enumerate(messages) if not message.is_instruction]
    if thread.history and [marks[index] for index in spoken[: len(thread.history)]] == thread.history:
        after = spoken[len(thread.history) :]
        return after[0] if after else len(marks)
    for index in reversed(spoken):
        if marks[index] == thread.reply and thread.reply in thread.own_replies:
            return index
    replies = [(a, b) for a, b in reversed(list(pairwise(spoken))) if messages[b].role == "assistant"]
    for before, index in replies:
        if marks[before] in thread.history[-1:]:
            return index
    # After a prefill, the reply comes back joined to what was the last message.
    for before, index in replies:
        is_new = marks[before] in thread.history[-2:-1] and marks[index] not in thread.context
        if is_new and thread.said and _resembles(thread.said, messages[index]):
            return index
    return None
