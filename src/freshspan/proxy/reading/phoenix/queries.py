"""The proxy's own queries to Phoenix's GraphQL API."""

import base64
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from freshspan.proxy.reading.exchange import Caller, Declined, RewriteRefused, decode
from freshspan.sources import fields
from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.http import Refused

#: In Phoenix's filter language.
IS_BOUNDED = "attributes['freshspan'] is not None"
#: The spans that rely on each other were sent within a day.
LONGEST_CONVERSATION = timedelta(hours=25)

#: Phoenix refuses a query with more than 50 aliases.
_ALIASES_A_REQUEST = 40
_SPANS_A_PAGE = 500
_SPANS = """
query ($project: %s!, $condition: String, $times: TimeRange, $sort: SpanSort, $count: Int!, $after: String) {
  project: %s {
    ... on Project {
      spans(first: $count, filterCondition: $condition, timeRange: $times, sort: $sort, after: $after) {
        pageInfo { hasNextPage endCursor }
        edges { node { %s } }
      }
    }
  }
}"""
_PROJECTS = """
query ($condition: String, $times: TimeRange, $after: String) {
  projects(first: 200, after: $after) {
    pageInfo { hasNextPage endCursor }
    edges { node { id spans(first: 1, filterCondition: $condition, timeRange: $times) { edges { cursor } } } }
  }
}"""
_NEWEST_FIRST = {"col": "startTime", "dir": "desc"}

Json = dict[str, Any]


class Project(NamedTuple):
    identifier: str
    is_id: bool

    @classmethod
    def of(cls, identifier: str) -> "Project":
        """From a name or an id, as the REST API takes either."""
        return cls(identifier, row_number(identifier, "Project") is not None)


class Period(NamedTuple):
    """When some spans start. Phoenix has an index on that, and none on attributes."""

    start: datetime | None = None
    end: datetime | None = None

    @classmethod
    def around(cls, nanoseconds: Iterable[int]) -> "Period":
        moments = [fields.EPOCH + timedelta(microseconds=each // 1000) for each in nanoseconds]
        # Phoenix leaves out the end of a range, and rounds.
        margin = timedelta(milliseconds=1)
        return cls(min(moments), max(moments)).extended(margin, margin)

    def extended(self, before: timedelta, after: timedelta) -> "Period":
        return Period(self.start and self.start - before, self.end and self.end + after)

    def as_time_range(self) -> dict[str, str] | None:
        return {name: moment.isoformat() for name, moment in self._asdict().items() if moment} or None


ANY_TIME = Period()


def row_number(node_id: str, kind: str) -> int | None:
    """The number in a GraphQL id of this kind, which is "KIND:NUMBER" in base64."""
    try:
        found, _, number = base64.b64decode(node_id, validate=True).decode().partition(":")
        return int(number) if found == kind else None
    except ValueError:
        return None


def parse_reply(body: bytes) -> Json:
    """The reply to a GraphQL request that was rewritten."""
    reply: Json = decode(body)
    # Errors with no path arise before anything is executed: this Phoenix has another schema.
    if reply.get("data") is None and not any(error.get("path") for error in reply.get("errors", ())):
        raise RewriteRefused
    return reply


def error_reply(message: str) -> Json:
    return {"data": None, "errors": [{"message": message}]}


def declined(caller: Caller, error: Exception, document: Json, status: int = 200) -> Declined:
    """For a request that cannot go on, since a lookup before it failed."""
    if isinstance(error, Refused) and error.status in (401, 403):
        # Phoenix would have said the same. On 401 its UI renews the user's token, and tries again.
        return Declined(document, error.status)
    caller.report(error)
    return Declined(document, status)


class Queries:
    """What one request asks of Phoenix besides itself. Each method may raise `SourceError`."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller

    def ask(self, query: str, variables: Mapping[str, Any], *, is_shared: bool = True) -> Any:
        reply = self.caller.post("/graphql", {"query": query, "variables": variables}, is_shared=is_shared)
        if not isinstance(reply, dict) or reply.get("errors") or not reply.get("data"):
            raise SourceError(f"{self.caller.name} answered a query with errors")
        return reply["data"]

    def nodes(self, node_ids: Sequence[str], selection: str) -> Iterator[Any]:
        """For each id in turn, what this selection gives, such as "on Span { name }"."""
        return self._for_each("node(id: $%s)", "ID", node_ids, selection)

    def spans_in_any_project(self, span_ids: Sequence[str], selection: str) -> Iterator[Json]:
        """Those that Phoenix has."""
        found = self._for_each("getSpanByOtelId(spanId: $%s)", "String", span_ids, f"on Span {{{selection}}}")
        return filter(None, found)

    def spans(self, project: Project, condition: str, period: Period, selection: str) -> Iterator[Json]:
        variables = {"condition": condition, "times": period.as_time_range(), "count": _SPANS_A_PAGE}
        query = _spans_query(project, selection)
        return self.pages(query, variables | {"project": project.identifier}, "project", "spans")

    def newest_spans(
        self, project: Project, condition: str, period: Period, selection: str, count: int
    ) -> list[Json]:
        variables = {
            "project": project.identifier,
            "condition": condition,
            "times": period.as_time_range(),
            "sort": _NEWEST_FIRST,
            "count": count,
        }
        found = self.ask(_spans_query(project, selection), variables)["project"]
        return [edge["node"] for edge in found["spans"]["edges"]] if found else []

    def projects_with(self, condition: str, period: Period) -> list[Project]:
        """The projects that have such a span."""
        projects = self.pages(
            _PROJECTS, {"condition": condition, "times": period.as_time_range()}, "projects"
        )
        return [Project(each["id"], True) for each in projects if each["spans"]["edges"]]

    def pages(
        self, query: str, variables: Mapping[str, Any], *path: str, after: str | None = None
    ) -> Iterator[Json]:
        """The nodes of the connection at `path`. The query takes its cursor as `$after`."""
        with decoding(f"a reply of {self.caller.name}"):
            while True:
                page = self.ask(query, {**variables, "after": after})
                for name in path:
                    page = page[name]
                yield from (edge["node"] for edge in page["edges"])
                if not page["pageInfo"]["hasNextPage"] or page["pageInfo"]["endCursor"] == after:
                    return
                after = page["pageInfo"]["endCursor"]

    def _for_each(self, field: str, kind: str, arguments: Sequence[str], selection: str) -> Iterator[Any]:
        for start in range(0, len(arguments), _ALIASES_A_REQUEST):
            batch = arguments[start : start + _ALIASES_A_REQUEST]
            variables = {f"n{index}": argument for index, argument in enumerate(batch)}
            declared = " ".join(f"${name}: {kind}!" for name in variables)
            calls = " ".join(f"{name}: {field % name} {{ ...Selection }}" for name in variables)
            query = f"query ({declared}) {{ {calls} }} fragment Selection {selection}"
            data = self.ask(query, variables, is_shared=False)
            yield from (data[name] for name in variables)


def _spans_query(project: Project, selection: str) -> str:
    if project.is_id:
        return _SPANS % ("ID", "node(id: $project)", selection)
    return _SPANS % ("String", "getProjectByName(name: $project)", selection)
