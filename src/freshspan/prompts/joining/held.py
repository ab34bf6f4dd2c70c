"""Rebuild a history that the provider holds (the Responses API), from the spans of earlier calls."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from freshspan.layout.lists import flat
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.model import Message, Prompt, leading_instructions
from freshspan.spans.ancestry import SpanKey, key_of


class _Addition(Struct):
    """What one call added to a held history."""

    key: SpanKey
    end_time: int
    earlier: "_Addition | None"
    #: What a call that continues this one lacks.
    problem: str
    #: Most calls are never continued, so their messages are read again only if need be.
    messages: tuple[Message, ...] | None


class HeldHistories:
    """For one tenant, whose calls it goes through once, in order, as far as it is asked to."""

    def __init__(self, calls: Iterator[Call], read: Callable[[SpanKey], Call]) -> None:
        self._calls, self._read = calls, read
        self._next = next(calls, None)
        #: Ids are not unique: mock servers and gateways repeat them.
        self._by_response: dict[str, list[_Addition]] = {}
        self._by_conversation: dict[str, _Addition] = {}

    def complete(self, call: Call) -> Call:
        """The call with the held messages before its own. Ask in the order in which calls started."""
        while self._next and self._next.span.start_time < call.span.start_time:
            self._note(self._next)
            self._next = next(self._calls, None)
        exchange, problem = self._continued(call)
        held: list[Message] = []
        while exchange:
            if exchange.messages is None:
                exchange.messages = _added(self._read(exchange.key).prompt)
            held += reversed(exchange.messages)
            exchange = exchange.earlier
        prompt, own = call.prompt, _instructions_in(call.prompt)
        messages = (*reversed(held), *prompt.messages[len(own) :])
        return replace(
            call,
            prompt=replace(prompt, instructions=prompt.instructions + own, messages=messages),
            gaps={len(held) + max(at - len(own), 0): count for at, count in call.gaps.items()},
            problem=call.problem if call.lacks_messages else problem or call.problem,
            held=len(held),
        )

    def _note(self, call: Call) -> None:
        prompt = call.prompt
        if call.error:
            return
        earlier, problem = self._continued(call)
        if call.problem or call.is_hidden or not prompt.reply:
            problem = f"it continues the incomplete span {call.span_id}"
        if prompt.conversation_id and not call.lacks_messages:
            problem = ""
        messages = _added(prompt) if earlier else None
        exchange = _Addition(key_of(call.span), call.span.end_time, earlier, problem, messages)
        self._by_response.setdefault(prompt.response_id, []).append(exchange)
        self._by_conversation[prompt.conversation_id] = exchange

    def _continued(self, call: Call) -> tuple[_Addition | None, str]:
        """The exchange that a call continues, and what it lacks through that."""
        span, prompt = call.span, call.prompt
        if not prompt.previous_response_id:
            exchange = self._by_conversation.get(prompt.conversation_id) if prompt.conversation_id else None
            while exchange and exchange.end_time > span.start_time:
                exchange = exchange.earlier
            return exchange, exchange.problem if exchange else ""
        found = self._by_response.get(prompt.previous_response_id)
        if not found:
            return None, "it continues a response that the provider holds, and no earlier span given has"
        if len(found) > 1 and not call.caller.tenant.session:
            found = [each for each in found[-100:] if each.key[0] == span.trace_id]
        if not found:
            return None, "it continues a response whose id several calls have, and no session tells which"
        return found[-1], found[-1].problem


def _instructions_in(prompt: Prompt) -> tuple[Message, ...]:
    """A flat list begins with the request's `instructions`, which the provider does not keep."""
    is_flat = prompt.address and prompt.address.codec == flat.CODEC
    return leading_instructions(prompt.messages) if is_flat else ()


def _added(prompt: Prompt) -> tuple[Message, ...]:
    return prompt.messages[len(_instructions_in(prompt)) :] + ((prompt.reply,) if prompt.reply else ())
