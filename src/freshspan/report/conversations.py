"""Which conversation each span belongs to, whether or not it names a session."""

from collections import defaultdict
from collections.abc import Iterable

from openinference.semconv.trace import SpanAttributes

from freshspan.conventions.kinds import facts_of
from freshspan.prompts.model import Prompt
from freshspan.report.spool import Load
from freshspan.spans import Span


class Conversations:
    """Spans go by their numbers in the spool."""

    def __init__(self) -> None:
        self._traces: dict[int, int] = {}
        self._ends: dict[int, int] = {}
        #: Of the spans that name a session themselves.
        self._sessions: dict[int, str] = {}
        #: For a trace, a session in it, else the first trace of the conversation that it continues.
        self._names: dict[int, str] = {}
        self._traces_by_prompt: dict[int, int] = {}

    def add(self, number: int, span: Span) -> None:
        self._traces[number] = span.trace_id
        self._ends[number] = span.end_time
        session = facts_of(span.name, span.attributes).session
        if session is not None:
            self._sessions[number] = self._names[span.trace_id] = str(session)

    def join(self, trace_id: int, earlier_trace_id: int) -> None:
        """A call of this trace continues one of the earlier trace."""
        self._names.setdefault(trace_id, self._name_of(earlier_trace_id))

    def note_prompt(self, trace_id: int, prompt: Prompt) -> None:
        """A model call of this trace had this prompt."""
        self._traces_by_prompt[_sign_of(prompt)] = trace_id

    def join_by_prompt(self, trace_id: int, prompt: Prompt) -> None:
        """Where a context was lost, an agent's span and its model calls are in different traces."""
        if prompt.messages and (of_call := self._traces_by_prompt.get(_sign_of(prompt))):
            self.join(trace_id, of_call)

    def names_session(self, number: int) -> bool:
        return number in self._sessions

    def trace_of(self, number: int) -> int:
        return self._traces[number]

    def end_of(self, number: int) -> int:
        return self._ends[number]

    def in_order(self, numbers: Iterable[int]) -> list[int]:
        """As the spans ended."""
        return sorted(numbers, key=lambda number: (self._ends[number], number))

    def grouped(self, numbers: Iterable[int]) -> list[list[int]]:
        """The numbers of each conversation, in the order given."""
        groups: dict[str, list[int]] = defaultdict(list)
        for number in numbers:
            groups[self._sessions.get(number) or self._name_of(self._traces[number])].append(number)
        return list(groups.values())

    def with_sessions(self, load: Load) -> Load:
        """Gives the spans as they would be if every span of a conversation had its session id."""

        def load_with_session(number: int) -> Span | None:
            span = load(number)
            if span is None or number in self._sessions:
                return span
            session = {SpanAttributes.SESSION_ID: self._name_of(span.trace_id)}
            return span.with_content({**span.attributes, **session}, span.events)

        return load_with_session

    def _name_of(self, trace_id: int) -> str:
        return self._names.get(trace_id) or f"{trace_id:032x}"


def _sign_of(prompt: Prompt) -> int:
    messages = prompt.messages
    return hash((len(messages), messages[0].digest, messages[-1].digest))
