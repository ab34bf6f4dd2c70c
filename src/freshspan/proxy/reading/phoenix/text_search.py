"""Search the text that bounded spans leave out.

Phoenix searches one attribute of a stored span, and for the Traces and Sessions views only of a root span.
The text may be stored on another span instead: a tool's result on the tool's span, say, and not in the
agent's state. So the proxy finds the traces that hold the text anywhere, restores the spans in them that
could match, and adds those that do to the filter by their ids.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import timedelta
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
_MAX_SPANS, _MAX_CONVERSATIONS = 1000, 100
#: A text enters the history of its session's later roots. About this many of those are restored in all.
_LATER_ROOTS = 100

#: How far outside the time range a trace's other spans are looked for.
_LONGEST_TRACE = timedelta(hours=1)

_PLACE = "spanId trace { traceId session { id sessionId } }"
#: The attributes, each with all that is nested in it, that may hold a text which another span leaves out.
_HOLDING_TEXT = sorted({"input", "output", "retrieval", "tool", *(name.split(".")[0] for name in NAMESPACES)})
#: What JSON and `repr` write as it is.
_NEVER_ESCAPED = re.compile(r"""[^"'\\\x00-\x1f]+""")

#: What the filters of traces and of sessions call a root span's input and output.
_TRACE_NAMES = ("input", "output")
_SESSION_NAMES = ("any_input", "any_output", "first_input", "last_output")
#: The Traces view takes a span for a root if its parent never arrived, and the Sessions view does not.
_ROOT_OF_A_TRACE, _ROOT_OF_A_SESSION = "parent_span is None", "parent_id is None"
_ANY_SPAN = "span_id is not None"
_ONLY_ROOTS = re.compile(r"\bparent_(span|id)\s*(is|==)\s*None")


class _Found(NamedTuple):
    span_id: str
    trace_id: str
    #: Both are "" if its trace has no session.
    session_id: str
    session_node_id: str

    @classmethod
    def of(cls, span: Json) -> "_Found":
        trace = span["trace"]
        session = trace["session"] or {}
        return cls(span["spanId"], trace["traceId"], session.get("sessionId", ""), session.get("id", ""))


class _Sought(NamedTuple):
    project: Project
    period: Period
    #: A condition on the spans that count.
    among: str
    #: "input" or "output".
    side: str
    text: str


class TextSearch:
    """Widens the filters of one request. Raises `SourceError` if Phoenix cannot be asked."""

    def __init__(self, caller: Caller, projects: Sequence[Project], period: Period) -> None:
        """With no `projects`, all are searched."""
        self._queries = Queries(caller)
        self._stored = StoredSpans(caller, is_streamed=True)
        self._projects = projects
        self._period = period
        self._holding: dict[tuple[Project, str], list[_Found]] = {}

    def widened_for_spans(self, condition: str) -> str:
        among = _ROOT_OF_A_TRACE if _ONLY_ROOTS.search(condition) else _ANY_SPAN
        return filters.widened_for_spans(condition, partial(self._further_spans, among))

    def widened_for_traces(self, condition: str) -> str:
        return filters.widened_for_roots(condition, _TRACE_NAMES, self._further_traces)

    def widened_for_sessions(self, condition: str) -> str:
        return filters.widened_for_roots(condition, _SESSION_NAMES, self._further_sessions)

    def _further_spans(self, among: str, side: str, text: str) -> str:
        """The filter itself finds those that hold the text in another form. One for each trace will do."""
        ids: set[str] = set()
        for sought in self._in_each_project(among, side, text, _LONGEST_TRACE):
            done = {each.trace_id for each in self._by_own_text(sought)}
            others = (each for each in self._anywhere(sought) if each.trace_id not in done)
            traces = {each.trace_id for each in _newest_conversations(others)}
            ids.update(each.span_id for each in self._by_restoring(sought, traces))
        return _is_among("span_id", ids)

    def _further_traces(self, side: str, text: str) -> str:
        ids: set[str] = set()
        for sought in self._in_each_project(_ROOT_OF_A_TRACE, side, text, _LONGEST_TRACE):
            ids.update(each.trace_id for each in self._by_own_text(sought))
            traces = self._with_later_traces(_newest_conversations(self._anywhere(sought)))
            ids.update(each.trace_id for each in self._by_restoring(sought, traces - ids))
        return _is_among("trace_id", ids)

    def _further_sessions(self, name: str, text: str) -> str:
        which, side = name.split("_")
        find = self._sessions_with_any_root if which == "any" else self._sessions_that_show
        ids: set[str] = set()
        for sought in self._in_each_project(_ROOT_OF_A_SESSION, side, text, LONGEST_CONVERSATION):
            ids |= find(sought)
        return _is_among("session_id", ids - {""})

    def _sessions_with_any_root(self, sought: _Sought) -> set[str]:
        ids = {each.session_id for each in self._by_own_text(sought)}
        others = (each for each in self._anywhere(sought) if each.session_id and each.session_id not in ids)
        traces = self._with_later_traces(_newest_conversations(others))
        return ids | {each.session_id for each in self._by_restoring(sought, traces)}

    def _sessions_that_show(self, sought: _Sought) -> set[str]:
        holding = _newest_conversations(each for each in self._anywhere(sought) if each.session_id)
        sessions = {SessionEnd(each.session_node_id, sought.side): each.session_id for each in holding}
        by_span = {span.span_id: sessions[end] for end, span in shown_spans(self._queries, sessions).items()}
        spans = self._stored.find_bounded(sought.project, by_span)
        return {by_span[span_id] for span_id in self._containing(sought, spans)}

    def _in_each_project(self, among: str, side: str, text: str, margin: timedelta) -> Iterator[_Sought]:
        """Where no such span has holes, as with roots that hold a plain question, nothing is to be added."""
        period = self._period.extended(margin, margin)
        has_holes = f"{among} and {filters.may_have_holes(side)}"
        for project in self._projects or self._queries.projects_with(has_holes, period):
            if self._queries.newest_spans(project, has_holes, period, "spanId", 1):
                yield _Sought(project, period, among, side, text)

    def _by_own_text(self, sought: _Sought) -> list[_Found]:
        """The spans that hold the text themselves, on that side, in any form."""
        has_text = filters.widened_for_spans(f"{sought.text!r} in {sought.side}.value")
        return self._newest(sought, f"{sought.among} and {IS_BOUNDED} and ({has_text})")

    def _anywhere(self, sought: _Sought) -> list[_Found]:
        """The spans that hold the text in any attribute, or at least its part that has only one spelling."""
        part = max(_NEVER_ESCAPED.findall(sought.text), key=len, default=sought.text)
        if (sought.project, part) not in self._holding:
            anywhere = " or ".join(f"{part!r} in attributes[{name!r}]" for name in _HOLDING_TEXT)
            self._holding[sought.project, part] = self._newest(sought, f"{IS_BOUNDED} and ({anywhere})")
        return self._holding[sought.project, part]

    def _newest(self, sought: _Sought, condition: str) -> list[_Found]:
        spans = self._queries.newest_spans(sought.project, condition, sought.period, _PLACE, _MAX_SPANS)
        return list(map(_Found.of, spans))

    def _with_later_traces(self, spans: Collection[_Found]) -> set[str]:
        given = {each.trace_id for each in spans}
        found = set(given)
        sessions = (each.session_node_id for each in spans if each.session_id)
        for traces in traces_of(self._queries, sessions).values():
            ids = [each["traceId"] for each in traces]
            later = max(_LATER_ROOTS // len(given), 2)
            for index in (index for index, trace_id in enumerate(ids) if trace_id in given):
                found.update(ids[index : index + 1 + later])
        return found

    def _by_restoring(self, sought: _Sought, trace_ids: Collection[str]) -> list[_Found]:
        if not trace_ids:
            return []
        condition = (
            f"{_is_among('trace_id', trace_ids)} and {sought.among} and {filters.may_have_holes(sought.side)}"
        )
        selection = f"{CONTENT} {_PLACE}"
        spans = self._queries.newest_spans(sought.project, condition, sought.period, selection, _MAX_SPANS)
        matching = set(self._containing(sought, self._stored.bounded_among(spans)))
        return [_Found.of(span) for span in spans if span["spanId"] in matching]

    def _containing(self, sought: _Sought, spans: Iterable[StoredSpan]) -> Iterator[str]:
        """The ids of the spans that have the text once they are restored. Phoenix ignores case."""
        for whole in self._stored.restore(sought.project, spans):
            if whole.outcome.failure:
                raise SourceError(whole.outcome.failure)
            if sought.text.casefold() in whole.text_of(sought.side).casefold():
                yield whole.span_id


def _is_among(name: str, ids: Collection[str]) -> str:
    return f"{name} in {sorted(ids)!r}" if ids else ""


def _newest_conversations(spans: Iterable[_Found]) -> list[_Found]:
    """`spans` has the newest first."""
    conversations: dict[str, list[_Found]] = {}
    for span in spans:
        conversations.setdefault(span.session_id or span.trace_id, []).append(span)
    return [span for each in list(conversations.values())[:_MAX_CONVERSATIONS] for span in each]
