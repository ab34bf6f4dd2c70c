"""A conversation so far, and a call that is looking for its own. Messages are held as their gists."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.tree import CallSite
from freshspan.prompts.model import Message, leading_instructions
from freshspan.spans.ancestry import SpanKey, key_of

#: The setup of a call with neither instructions nor tools.
NO_SETUP = hash(())
_REMEMBERED_REPLIES = 3


@dataclass(eq=False)
class Thread:
    """A conversation between compactions, as of its latest call."""

    caller: CallSite
    latest: SpanKey | None = None
    ledger: str | None = None
    #: The latest call's messages, without instructions.
    history: Sequence[int] = ()
    reply: Message | None = None
    #: The latest call's instructions, history and reply.
    context: set[int] = field(default_factory=set)
    #: Its last few replies, except those that their prompts already held, as a few-shot example may.
    own_replies: tuple[int, ...] = ()
    #: Each setup that it has run under.
    setups: frozenset[int] = frozenset()
    #: A call that continues it has at least one of these among `Newcomer.signs`.
    signs: tuple[Hashable, ...] = ()
    #: The thread that seems to be this one, compacted. Should this one go on, that was another conversation.
    successor: "Thread | None" = None


class Newcomer:
    """A call that is looking for its thread."""

    def __init__(self, call: Call) -> None:
        self.call = call
        #: Its messages without instructions, their gists in order, and the same as a set.
        self.spoken = [message for message in call.dialogue if not message.is_instruction]
        self.history = [message.gist for message in self.spoken]
        self.present = set(self.history)
        #: Its leading instructions or, if it has none, its tools.
        instructions = tuple(message.gist for message in leading_instructions(call.dialogue))
        self.setup = hash(instructions or call.prompt.tools)
        owner = call.caller.tenant.session or call.caller.agent
        self._names = tuple(name for name in (call.restored.ledger, owner, call.span.trace_id) if name)

    def signs(self) -> list[Hashable]:
        """By what it may find its thread: a name, a message, or a start of its prompt.

        A start stands as the sum of its gists, which finds a thread even if each message is a common one.
        """
        starts = accumulate(self.history, initial=self.setup)
        return [*self._names, *self.present, *starts]

    def become_latest_of(self, thread: Thread) -> None:
        call, reply = self.call, self.call.prompt.reply
        thread.caller = call.caller
        thread.latest = key_of(call.span)
        thread.ledger = call.restored.ledger
        thread.history = self.history
        thread.reply = reply
        thread.setups |= {self.setup}
        if reply and reply.gist not in self.present:
            thread.own_replies = (*thread.own_replies, reply.gist)[-_REMEMBERED_REPLIES:]

        context = {message.gist for message in call.dialogue}
        if reply:
            context.add(reply.gist)
        # What an incomplete call lacks is probably still in its history.
        thread.context = context | thread.context if call.lacks_messages else context

        prompt_sum = sum(self.history, self.setup)
        thread.signs = (*self._names, *thread.own_replies[:-1], *self.history[-1:], prompt_sum)
        if reply:
            thread.signs += (reply.gist, prompt_sum + reply.gist)
