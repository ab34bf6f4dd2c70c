"""The model calls among stored spans, restored one at a time, each with all that the model saw."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from freshspan.prompts.calls import Call, restore_call
from freshspan.prompts.dialogue import dialogue
from freshspan.prompts.model import Message
from freshspan.prompts.spans import read_prompt
from freshspan.prompts.threads import Threads
from freshspan.prompts.tree import Tree, key_of
from freshspan.prompts.values import first, parsed
from freshspan.restoring import Archive
from freshspan.sdk.spans import view
from freshspan.spans import Span


class Catalog:
    def __init__(self, spans: Iterable[Span]) -> None:
        spans = list(map(view, spans))
        self.tree, self._archive = Tree(spans), Archive(spans)
        self._earlier: dict[str, Call] = {}

    def read(self, span: Span) -> Call:
        """The call as its own request had it."""
        return restore_call(view(span), self._archive)

    def previous(self, span: Span) -> Call | None:
        """The call before this one in its conversation."""
        key, scope, threads = key_of(span), self.tree.place(span).scope, Threads()
        earlier = [each for each in self.tree.calls if key_of(each)[2] <= key[2]]
        for call in self.calls(each for each in earlier if self.tree.place(each).scope == scope):
            link = threads.add(call, dialogue(call.prompt), self.tree.place(call.restored.span))
            if key_of(call.restored.span) == key:
                return self.read(self.tree.spans[link.previous]) if link.previous else None
        return None

    def calls(self, wanted: Iterable[Span]) -> Iterator[Call]:
        """The calls among `wanted` that recorded a prompt, in the order in which they started."""
        keys = set(map(key_of, map(view, wanted)))
        for span in self.tree.calls:
            if key_of(span) in keys:
                call = self.read(span)
                outer = self.tree.enclosing_call(span)
                if outer and key_of(outer) in keys and _repeats(call, outer):
                    continue
                if (call.prompt.messages or call.problem) and not _only_prepares(call):
                    yield self._with_held_history(call)

    @cached_property
    def _by_response(self) -> dict[str, Span]:
        prompts = ((span, read_prompt(span)) for span in self.tree.calls)
        return {prompt.response_id: span for span, prompt in prompts if prompt.response_id and prompt.reply}

    def _with_held_history(self, call: Call) -> Call:
        """Put the calls that `previous_response_id` leads back to before this one's own messages."""
        chain: dict[str, Call] = {}
        problem, response = call.problem, call.prompt.previous_response_id
        while response and response not in chain:
            if response not in self._by_response:
                problem = problem or "it continues a response that the provider holds, and no span given has"
                break
            if response not in self._earlier:
                self._earlier[response] = self.read(self._by_response[response])
            chain[response] = earlier = self._earlier[response]
            problem = problem or (earlier.problem and f"it continues the incomplete span {earlier.span_id}")
            response = earlier.prompt.previous_response_id

        held: list[Message] = []
        for earlier in reversed(chain.values()):
            held += filter(None, (*earlier.prompt.messages, earlier.prompt.reply))
        prompt = replace(call.prompt, messages=(*held, *call.prompt.messages))
        gaps = {len(held) + at: count for at, count in call.gaps.items()}
        return replace(call, prompt=prompt, gaps=gaps, problem=problem)


def _only_prepares(call: Call) -> bool:
    """LlamaIndex marks as a model call the step that builds a request, whose output is that request."""
    if call.prompt.reply or call.prompt.tokens.prompt:
        return False
    return first(parsed(first(call.restored.span.attributes, "output.value")), "messages") is not None


def _repeats(call: Call, outer: Span) -> bool:
    """A framework's instrumentor and the client's may both record one call, one inside the other."""
    own, outers = call.prompt.messages, read_prompt(outer).messages
    return bool(own and outers) and own[-1].text == outers[-1].text and own[-1].role == outers[-1].role
