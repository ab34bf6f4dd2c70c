"""How well a call would follow a thread, were there no other.

A wrong match shows one person's words as another's. So without a session or an agent in common, a call must
go on exactly where the thread stopped.
"""

from collections import Counter
from collections.abc import Mapping
from enum import Enum, auto

from freshspan.prompts.joining.newcomer import NO_SETUP, Newcomer, Thread
from freshspan.prompts.model import Message

#: A reply of this many characters that one call alone has given tells whose conversation it is.
_TELLING_LENGTH = 40


class Relation(Enum):
    """How a call stands to the one before it."""

    OPENS = auto()
    CONTINUES = auto()
    #: It opens a thread, with a shorter history that seems to replace another thread's.
    COMPACTS = auto()


class Fit:
    """A call beside one thread. `reply_counts` says how many calls have given each reply."""

    def __init__(self, newcomer: Newcomer, thread: Thread, reply_counts: Mapping[int, int]) -> None:
        self.thread = thread
        self._newcomer = newcomer
        self._reply_counts = reply_counts
        self._call = newcomer.call
        self._history = newcomer.history

        #: The position in the call's history that follows the thread's latest prompt, if that is found.
        self.resumes = self._find_resumption()
        #: Whether the call's history up to there is exactly that prompt.
        self._extends = self._history[: self.resumes] == thread.history
        #: How many of that prompt's messages the call has.
        self._shared = len(thread.history)
        if not self._extends:
            self._shared = sum(gist in newcomer.present for gist in thread.history)

        caller = self._call.caller
        self._same_owner = bool(
            caller.tenant.session or (caller.agent and caller.agent == thread.caller.agent)
        )
        self._same_setup = newcomer.setup in thread.setups
        self._same_trace = thread.latest is not None and thread.latest[0] == self._call.span.trace_id
        self._has_its_replies = not newcomer.present.isdisjoint(thread.own_replies)
        self.relation = self._judge()

    def merit(self) -> tuple[int, ...]:
        """For choosing among threads, the weightiest first."""
        continues = self.relation is Relation.CONTINUES
        adds_messages = self.resumes is not None and self.resumes < len(self._history)
        shared = self._shared
        if self.thread.reply and self.thread.reply.gist in self._newcomer.present:
            shared += 1
        return continues, adds_messages, shared, self._extends, self._same_setup, self._same_trace

    def added(self) -> int | None:
        """How many messages follow the thread's latest prompt. None if that is not found."""
        return None if self.resumes is None else len(self._history) - self.resumes

    def dropped(self) -> int:
        """How many messages of the thread's latest prompt the call no longer has."""
        if self._extends:
            return 0
        return (Counter(self.thread.history) - Counter(self._history[: self.resumes])).total()

    def has_summary(self) -> bool:
        """Whether the history got shorter, with something new before messages that it kept."""
        if self._call.lacks_messages or not self._has_shrunk():
            return False
        said = [message for message in self._newcomer.spoken if message.role in ("user", "assistant")]
        is_kept = [message.gist in self.thread.context for message in said]
        return False in is_kept and True in is_kept[is_kept.index(False) :]

    def _judge(self) -> Relation:
        if self._is_incomplete_in_same_ledger():
            return Relation.CONTINUES
        if not self._same_owner and self._may_be_a_stranger():
            return Relation.OPENS
        if self._keeps_most() or self._rewords():
            return Relation.CONTINUES
        if self._call.lacks_messages:
            # What it shares with the thread may be just what it lacks.
            is_likely = self._has_its_replies or (self._same_owner and self._same_setup)
            return Relation.CONTINUES if is_likely else Relation.OPENS
        return Relation.COMPACTS if self._replaces_history() else Relation.OPENS

    def _is_incomplete_in_same_ledger(self) -> bool:
        ledger = self.thread.ledger
        return self._call.lacks_messages and bool(ledger) and self._call.restored.ledger == ledger

    def _keeps_most(self) -> bool:
        has_any = self._shared > 0 or self._has_its_replies
        return has_any and 2 * self._shared >= len(self.thread.history)

    def _rewords(self) -> bool:
        """Some frameworks reword a question once it is history, so that only the replies recur."""
        has_grown = len(self._history) > len(self.thread.history)
        return self._same_owner and self._same_setup and self._has_its_replies and has_grown

    def _replaces_history(self) -> bool:
        if self.thread.successor or not self._same_setup:
            return False
        # Having no instructions and no tools is not much to have in common.
        if (
            self._same_owner
            and self._has_shrunk()
            and (self._newcomer.setup != NO_SETUP or self._quotes_reply())
        ):
            return True
        return self._has_its_replies and self._has_its_last_message()

    def _may_be_a_stranger(self) -> bool:
        """Strangers may say the same and be told the same. Only what else they have said sets them apart."""
        if self.resumes is None:
            return True
        if self.resumes == len(self._history):
            return not self._is_retry()
        reply, following = self.thread.reply, self._newcomer.spoken[self.resumes]
        if reply and following.role == "assistant" and not _resembles(reply, following):
            return True
        if (self._extends and self._same_setup) or self._call.lacks_messages:
            return False
        return not self._is_edit()

    def _is_retry(self) -> bool:
        """The same prompt again is a retry only if the first got no reply, or is part of the same work."""
        got_no_reply = not self.thread.reply and len(self._history) > 1
        return self._call.lacks_messages or got_no_reply or self._same_trace

    def _is_edit(self) -> bool:
        """The prompt was edited, or is someone else's. A reply that only this thread got tells which."""
        thread, reply = self.thread, self.thread.reply
        recurring = [gist for gist in thread.own_replies if gist in self._newcomer.present]
        unique = [gist for gist in recurring if self._reply_counts[gist] == 1]
        if reply and reply.gist in unique and (_is_telling(reply) or self._has_its_last_message()):
            return True
        if thread.own_replies and not unique:
            return False
        questions = [message for message in self._newcomer.spoken[: self.resumes] if message.role == "user"]
        return all(question.gist in thread.context for question in questions)

    def _find_resumption(self) -> int | None:
        history, earlier, reply = self._history, self.thread.history, self.thread.reply
        if earlier and history[: len(earlier)] == earlier:
            return len(earlier)
        if reply and reply.gist in self._newcomer.present and reply.gist not in earlier:
            # Where the reply last stands.
            return len(history) - 1 - history[::-1].index(reply.gist)
        if self._newcomer.present.isdisjoint(earlier[-2:]):
            return None
        return self._find_changed_reply()

    def _find_changed_reply(self) -> int | None:
        """The position of the thread's reply, where the application has changed it or it was not recorded."""
        history, spoken, thread = self._history, self._newcomer.spoken, self.thread
        newest_first = [at for at in range(len(history) - 1, 0, -1) if spoken[at].role == "assistant"]
        for at in newest_first:
            if history[at - 1] == thread.history[-1]:
                return at
        # After a prefill, the reply comes back joined to what was the last message.
        for at in newest_first:
            is_in_place = history[at - 1] in thread.history[-2:-1] and history[at] not in thread.context
            if is_in_place and thread.reply and _resembles(thread.reply, spoken[at]):
                return at
        return None

    def _has_shrunk(self) -> bool:
        return len(self._history) < len(self.thread.history)

    def _has_its_last_message(self) -> bool:
        return bool(self.thread.history) and self.thread.history[-1] in self._history[:-1]

    def _quotes_reply(self) -> bool:
        """Whether the thread's last reply, which may have been a summary, is inside one of the messages."""
        text = self.thread.reply.text if self.thread.reply else ""
        return bool(text) and any(text in message.text for message in self._call.dialogue)


def _is_telling(reply: Message) -> bool:
    return len(reply.text) >= _TELLING_LENGTH or any(call.id for call in reply.tool_calls)


def _resembles(one: Message, other: Message) -> bool:
    """Whether these may be one reply. Applications trim it, add to it, or write its JSON anew."""
    if one.gist == other.gist:
        return True
    ids, other_ids = _call_ids(one), _call_ids(other)
    if ids and other_ids:
        return not ids.isdisjoint(other_ids)
    texts = [one.text, other.text]
    if one.tool_calls and other.tool_calls:
        texts = [each.tool_calls[0].name + each.tool_calls[0].arguments for each in (one, other)]
    shorter, longer = sorted(map(_letters_and_digits, texts), key=len)
    return shorter in longer


def _call_ids(message: Message) -> set[str]:
    return {call.id for call in message.tool_calls if call.id}


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, text))
