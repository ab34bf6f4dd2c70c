"""Search the text that root spans leave out, for the Traces and Sessions views.

Their filters see only a root span's `input.value` and `output.value`. A bounded root keeps its question
and its answer there, but not, say, the tool results in an agent's state. So the proxy finds the spans that
do hold the text, restores the roots near them, and adds those that match to the filter by their ids.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from freshspan.conventions.kinds import NAMESPACES
from freshspan.proxy.reading.exchange import Caller
from freshspan.proxy.reading.phoenix import filters
from freshspan.proxy.reading.phoenix.queries import (
    IS_BOUNDED,
    LONGEST_CONVERSATION,
    Json,
    Period,
    Project,
    Queries,
)
from freshspan.proxy.reading.phoenix.sessions import SessionEnd, shown_spans, traces_of
from freshspan.proxy.reading.phoenix.stored_spans import CONTENT, StoredSpans
from freshspan.proxy.reading.phoenix.whole_span import StoredSpan
from freshspan.sources.errors import SourceError

#: Of a text that is everywhere, only the newest spans are looked at, and of those the newest conversations.
MAX_SPANS, MAX_CONVERSATIONS = 1000, 100
#: A text enters the next roots' history. Side calls, such as for a title, may come between.
_LATER_TRACES = 2

_TRACE = "trace { traceId session { id sessionId } }"
#: The attributes, each with all that is nested in it, that may hold a text which a root leaves out.
_HOLDING_TEXT = sorted({"input", "output", "retrieval", "tool", *(name.split(".")[0] for name in NAMESPACES)})
#: What every form of JSON or `repr` writes in the same way, if need be beyond ASCII.
_NEVER_ESCAPED = re.compile(r"""[^"'\\\x00-\x1f]+""")

#: The names in the filters of traces and of sessions, and the side of a root span that each stands for.
_TRACE_NAMES = {"input": "input", "output": "output"}
_ANY_ROOT_NAMES = {"any_input": "input", "any_output": "output"}
_END_NAMES = {"first_input": "input", "last_output": "output"}


class FoundTrace(NamedTuple):
    trace_id: str
    #: Both are "" if it has no session.
    session_id: str
    session_node_id: str

    @classmethod
    def of(cls, span: Json) -> "FoundTrace":
        session = span["trace"]["session"] or {}
        return cls(span["trace"]["traceId"], session.get("sessionId", ""), session.get("id", ""))


class RootSearch:
    """Widens the filters of one request. Raises `SourceError` if Phoenix cannot be asked."""

    def __init__(self, caller: Caller, projects: Sequence[Project], period: Period) -> None:
        """With no `projects`, all are searched."""
        self._queries = Queries(caller)
        self._stored = StoredSpans(caller, is_streamed=True)
        self._projects = projects
        self._period = period.extended(LONGEST_CONVERSATION, LONGEST_CONVERSATION)
        self._holding: dict[tuple[Project, str], list[FoundTrace]] = {}

    def widened_for_traces(self, condition: str) -> str:
        return filters.widened_for_roots(condition, _TRACE_NAMES, partial(self._further, "trace_id"))

    def widened_for_sessions(self, condition: str) -> str:
        names = _ANY_ROOT_NAMES | _END_NAMES
        return filters.widened_for_roots(condition, names, partial(self._further, "session_id"))

    def _further(self, id_name: str, name: str, text: str) -> str:
        ids: set[str] = set()
        for project in self._projects or self._queries.projects_with(IS_BOUNDED, self._period):
            if name in _TRACE_NAMES:
                ids |= self._matching_traces(project, _TRACE_NAMES[name], text)
            elif name in _ANY_ROOT_NAMES:
                ids |= self._matching_sessions(project, _ANY_ROOT_NAMES[name], text)
            else:
                ids |= self._sessions_that_show(project, _END_NAMES[name], text)
        return f"{id_name} in {sorted(ids)!r}" if ids else ""

    def _matching_traces(self, project: Project, side: str, text: str) -> set[str]:
        # The Traces view takes a span for a root if its parent never arrived, and the Sessions view does not.
        is_root = "parent_span is None"
        found = {each.trace_id for each in self._by_own_text(project, is_root, side, text)}
        others = [each for each in self._traces_holding(project, text) if each.trace_id not in found]
        return found | {each.trace_id for each in self._by_restoring(project, is_root, side, text, others)}

    def _matching_sessions(self, project: Project, side: str, text: str) -> set[str]:
        is_root = "parent_id is None"
        found = {"", *(each.session_id for each in self._by_own_text(project, is_root, side, text))}
        others = [each for each in self._traces_holding(project, text) if each.session_id not in found]
        found.update(each.session_id for each in self._by_restoring(project, is_root, side, text, others))
        return found - {""}

    def _sessions_that_show(self, project: Project, side: str, text: str) -> set[str]:
        traces = _newest_conversations(
            each for each in self._traces_holding(project, text) if each.session_id
        )
        sessions = {SessionEnd(each.session_node_id, side): each.session_id for each in traces}
        by_span = {span.span_id: sessions[end] for end, span in shown_spans(self._queries, sessions).items()}
        spans = self._stored.find_bounded(project, by_span)
        return {by_span[span_id] for span_id in self._containing(project, spans, side, text)}

    def _by_own_text(self, project: Project, is_root: str, side: str, text: str) -> list[FoundTrace]:
        """The bounded roots that hold the text themselves, in any form."""
        has_text = filters.widened_for_spans(f"{text!r} in {side}.value")
        return self._traces_with(project, f"{is_root} and {IS_BOUNDED} and ({has_text})")

    def _traces_holding(self, project: Project, text: str) -> list[FoundTrace]:
        """Those in which some span holds the text, or at least the part of it that has only one spelling."""
        part = max(_NEVER_ESCAPED.findall(text), key=len, default=text)
        if (project, part) not in self._holding:
            condition = f"{IS_BOUNDED} and {filters.contains_in_any(part, _HOLDING_TEXT)}"
            self._holding[project, part] = self._traces_with(project, condition)
        return self._holding[project, part]

    def _traces_with(self, project: Project, condition: str) -> list[FoundTrace]:
        spans = self._queries.newest_spans(project, condition, self._period, _TRACE, MAX_SPANS)
        return list(dict.fromkeys(map(FoundTrace.of, spans)))

    def _by_restoring(
        self, project: Project, is_root: str, side: str, text: str, holding: Iterable[FoundTrace]
    ) -> list[FoundTrace]:
        if not (trace_ids := self._with_later_traces(_newest_conversations(holding))):
            return []
        condition = f"trace_id in {sorted(trace_ids)!r} and {is_root} and {filters.may_have_holes(side)}"
        roots = list(self._queries.spans(project, condition, self._period, f"{CONTENT} {_TRACE}"))
        matching = set(self._containing(project, self._stored.bounded_among(roots), side, text))
        return [FoundTrace.of(root) for root in roots if root["context"]["spanId"] in matching]

    def _with_later_traces(self, traces: Collection[FoundTrace]) -> set[str]:
        given = {each.trace_id for each in traces}
        found = set(given)
        sessions = (each.session_node_id for each in traces if each.session_id)
        for of_session in traces_of(self._queries, sessions).values():
            ids = [each["traceId"] for each in of_session]
            for index in (index for index, trace_id in enumerate(ids) if trace_id in given):
                found.update(ids[index : index + 1 + _LATER_TRACES])
        return found

    def _containing(
        self, project: Project, spans: Iterable[StoredSpan], side: str, text: str
    ) -> Iterator[str]:
        """The ids of the spans whose restored input or output has the text. Phoenix ignores case."""
        for whole in self._stored.restore(project, spans):
            if whole.outcome.failure:
                raise SourceError(whole.outcome.failure)
            if text.casefold() in whole.text_of(side).casefold():
                yield whole.span_id


def _newest_conversations(traces: Iterable[FoundTrace]) -> list[FoundTrace]:
    """`traces` has the newest first."""
    conversations: dict[str, list[FoundTrace]] = {}
    for trace in traces:
        conversations.setdefault(trace.session_id or trace.trace_id, []).append(trace)
    return [trace for each in list(conversations.values())[:MAX_CONVERSATIONS] for trace in each]
