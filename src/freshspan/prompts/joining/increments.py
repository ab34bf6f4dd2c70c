"""Join a call that recorded only what is new to the calls before it.

A tool's result names its call, and so the reply that it follows. Such a call is joined. A lone question names
nothing, so it is flagged where the calls before it show that the model was sent more, and never joined.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.unrecorded import LACKS_START, is_lone_step, is_one_exchange, text_bytes
from freshspan.prompts.model import Message, Tokens, leading_instructions
from freshspan.spans.ancestry import SpanKey, key_of

_ONLY_NEW = "it recorded only what is new: the model was sent the earlier messages of its session too"
#: Text has at least about two bytes for a token, and at most about eight.
_FEWEST_BYTES, _MOST_BYTES = 2, 8


class _Recorded(Struct):
    """A call that a later one may continue. Its messages are read again only if one does."""

    key: SpanKey
    earlier: "_Recorded | None"
    tokens: Tokens
    model: str
    #: What a call that continues this one lacks.
    problem: str
    #: Whether it left out messages that the model was sent.
    is_increment: bool
    is_only_instructions: bool
    #: What it added to the conversation, with its reply, and the instructions that it recorded.
    messages: tuple[Message, ...] | None = None
    instructions: tuple[Message, ...] = ()


def may_be_increment(call: Call) -> bool:
    """Whether the earlier calls are worth reading."""
    if call.problem:
        return call.problem == LACKS_START
    spoken = _spoken(call)
    if not spoken or not is_one_exchange(spoken):
        return False
    if is_lone_step(spoken):
        return True
    if not call.caller.tenant.session:
        return False
    tokens, size = call.prompt.tokens.prompt, text_bytes(call.prompt)
    return tokens is None or size is None or tokens * _FEWEST_BYTES > size


class Increments:
    """For one tenant, whose calls it goes through once, in order, as far as it is asked to."""

    def __init__(self, calls: Iterator[Call], read: Callable[[SpanKey], Call]) -> None:
        self._calls, self._read = calls, read
        self._next = next(calls, None)
        #: The latest call of each agent, and the latest that made each tool call.
        self._latest: dict[Hashable, _Recorded] = {}
        self._by_tool_call: dict[tuple[Hashable, str], _Recorded] = {}

    def complete(self, call: Call) -> Call:
        """The call with the earlier messages before its own. Ask in the order in which calls started."""
        while self._next and self._next.span.start_time < call.span.start_time:
            self._note(self._next)
            self._next = next(self._calls, None)
        earlier, problem = self._judge(call)
        if not earlier:
            return replace(call, problem=problem)
        instructions, before = self._conversation_up_to(earlier)
        own = _new_messages(call, is_joined=True)
        prompt = replace(call.prompt, instructions=_instructions(call) or instructions, messages=before + own)
        return replace(call, prompt=prompt, problem=problem, held=len(before))

    def _note(self, call: Call) -> None:
        if call.error:
            return
        earlier, problem = self._judge(call) if may_be_increment(call) else (None, call.problem)
        is_increment = bool(earlier) or problem in (LACKS_START, _ONLY_NEW)
        if problem or call.is_hidden or not call.prompt.reply:
            problem = f"it continues the incomplete span {call.span_id}"
        prompt, agent = call.prompt, _agent_of(call)
        recorded = _Recorded(
            key_of(call.span), earlier, prompt.tokens, prompt.model, problem, is_increment, not _spoken(call)
        )
        self._latest[agent] = recorded
        for tool_call in prompt.reply.tool_calls if prompt.reply else ():
            self._by_tool_call[agent, tool_call.id] = recorded

    def _judge(self, call: Call) -> tuple[_Recorded | None, str]:
        """The call that this one continues, if that is certain, and what this one lacks even so."""
        spoken, agent = _spoken(call), _agent_of(call)
        if spoken[0].role == "tool":
            call_id = spoken[0].tool_results[0].call_id
        elif is_lone_step(spoken):
            call_id = spoken[0].tool_calls[0].id
        else:
            latest = self._latest.get(agent)
            return None, _ONLY_NEW if latest and _was_sent_more(call, latest) else ""
        earlier = self._by_tool_call.get((agent, call_id)) if call_id else None
        if not earlier or _has_shrunk(call, earlier):
            return None, call.problem
        if not call.problem and earlier.is_only_instructions:
            # An agent with instructions and no question has just this one step after its first call.
            return None, ""
        return earlier, earlier.problem

    def _conversation_up_to(self, last: _Recorded) -> tuple[tuple[Message, ...], tuple[Message, ...]]:
        """The latest instructions, and the other messages."""
        chain = [last]
        while earlier := chain[-1].earlier:
            chain.append(earlier)
        for recorded in chain:
            if recorded.messages is None:
                call = self._read(recorded.key)
                reply = (call.prompt.reply,) if call.prompt.reply else ()
                recorded.messages = _new_messages(call, is_joined=bool(recorded.earlier)) + reply
                recorded.instructions = _instructions(call)
        instructions = next((each.instructions for each in chain if each.instructions), ())
        return instructions, tuple(message for each in reversed(chain) for message in each.messages or ())


def _agent_of(call: Call) -> Hashable:
    """Ids of tool calls are not unique, so without a session they count only within a trace."""
    caller = call.caller
    return caller.tenant.session or call.span.trace_id, caller.agent_name, caller.delegator


def _spoken(call: Call) -> Sequence[Message]:
    return [message for message in call.dialogue if not message.is_instruction]


def _instructions(call: Call) -> tuple[Message, ...]:
    return call.prompt.instructions + leading_instructions(call.prompt.messages)


def _new_messages(call: Call, is_joined: bool) -> tuple[Message, ...]:
    """Its messages without the instructions, and if it is joined, without its copy of the previous reply."""
    messages = call.prompt.messages[len(leading_instructions(call.prompt.messages)) :]
    while is_joined and messages and messages[0].role == "assistant":
        messages = messages[1:]
    return messages


def _has_shrunk(call: Call, earlier: _Recorded) -> bool:
    """Then the history was trimmed or summarised between the two, in a way that nothing records."""
    now, before = call.prompt.tokens.prompt, earlier.tokens.prompt
    return now is not None and before is not None and now < before


def _was_sent_more(call: Call, latest: _Recorded) -> bool:
    """Whether a lone question went to the model behind the whole of its agent's latest exchange."""
    if call.prompt.model != latest.model:
        return False
    now, before = call.prompt.tokens.prompt, latest.tokens.prompt
    if now is None or before is None:
        return latest.is_increment
    if latest.is_increment:
        return now > before
    # Otherwise the prompt must have grown by the reply and the question, with nothing else to explain it.
    if latest.tokens.completion is None or text_bytes(call.prompt) is None:
        return False
    question = sum(message.size for message in _spoken(call) if message.role != "assistant")
    return now >= before + latest.tokens.completion + question // _MOST_BYTES
