"""Fetch spans from Phoenix's REST API."""

import copy
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote

from openinference.semconv.resource import ResourceAttributes

from freshspan.conventions.kinds import SESSION_KEYS
from freshspan.sources import fields
from freshspan.sources.errors import SourceError, decoding
from freshspan.sources.http import Api, Refused, parse_headers, variable
from freshspan.sources.phoenix import phoenix_json
from freshspan.sources.selection import Group, Ids, Selection, ids_of
from freshspan.sources.server import DEFAULT_TIMEOUT, Server
from freshspan.spans import Span

logger = logging.getLogger("freshspan")

#: The first that has every filter used here. An older one ignores a filter, and sends the whole project.
OLDEST_GOOD_VERSION = (19, 6)
ADDRESS_VARIABLES = ("PHOENIX_ENDPOINT", "PHOENIX_COLLECTOR_ENDPOINT")
_DEFAULT_ADDRESS = "http://localhost:6006"
#: Phoenix allows 1000, but one unbounded span can be a megabyte.
_PAGE = 100
#: With more, SQLite reads the whole project instead of its index of ids.
_IDS_A_REQUEST = 8
#: How far from a span its sources are looked for in other projects. Phoenix has an index only of time.
_REACH_NANOSECONDS = 7 * 86_400 * 10**9
_OTLP_PATH = re.compile(r"/v1/traces/?(?=$|[?#])")


class Phoenix(Server):
    """One project of a Phoenix server. Nothing is requested until spans are.

    Args:
        url: By default `PHOENIX_ENDPOINT`, else `PHOENIX_COLLECTOR_ENDPOINT`, else localhost:6006.
        project: A name or an id. By default `PHOENIX_PROJECT`, else `PHOENIX_PROJECT_NAME`, else "default".
        api_key: By default `PHOENIX_API_KEY`.
        headers: Further headers, besides those in `PHOENIX_CLIENT_HEADERS`.
        timeout: How many seconds to wait for each reply.
    """

    finds_everything = True

    def __init__(
        self,
        url: str | None = None,
        project: str | None = None,
        *,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        all_headers = parse_headers(variable("PHOENIX_CLIENT_HEADERS"))
        if key := api_key or ("authorization" not in all_headers and variable("PHOENIX_API_KEY")):
            all_headers["authorization"] = f"Bearer {key.strip()}"
        all_headers |= {name.lower(): value for name, value in (headers or {}).items()}
        advice = "check the API key" if "authorization" in all_headers else "set PHOENIX_API_KEY"
        url = _OTLP_PATH.sub("", url or variable(*ADDRESS_VARIABLES) or _DEFAULT_ADDRESS)
        self._api = Api("Phoenix", url, all_headers, timeout, advice)
        self._is_version_checked = False
        self._set_project(project or variable("PHOENIX_PROJECT", "PHOENIX_PROJECT_NAME") or "default")

    def _set_project(self, project: str) -> None:
        self._project = project
        self._origin = fields.origin({ResourceAttributes.PROJECT_NAME: project})
        self.name = f"project {project} of {self._api.name}"

    def is_own(self, span: Span) -> bool:
        return span.origin.resource.get(ResourceAttributes.PROJECT_NAME) == self._project

    def search(self, selection: Selection) -> Iterator[Span]:
        if selection.span_ids:
            return self._with_ancestors(selection.span_ids)
        if not (selection.trace_ids or selection.sessions):
            return self._between(selection.since, selection.until)
        traces = {f"{each:032x}" for each in selection.trace_ids}
        if not traces:
            for session in selection.sessions:
                found = self._session_traces(session) if session.isascii() else self._indexed_traces(session)
                if found is None:
                    return self._spans({})
                traces.update(found)
        return self._by_ids("trace_id", traces)

    def _with_ancestors(self, span_ids: frozenset[int]) -> Iterator[Span]:
        asked: set[int] = set()
        while span_ids := span_ids - asked:
            asked |= span_ids
            spans = list(self._by_ids("span_id", (f"{each:016x}" for each in span_ids)))
            yield from spans
            span_ids = frozenset(span.parent_id for span in spans if span.parent_id)

    def _between(self, since: int | None, until: int | None) -> Iterator[Span]:
        """The spans that start in this time, and the traces of those whose parent does not."""
        if since is None and until is None:
            yield from self._spans({})
            return
        found: set[Ids] = set()
        parents: set[Ids] = set()
        # Phoenix keeps microseconds, and may round up.
        for span in self._spans({"start_time": _rfc3339(since), "end_time": _rfc3339(until, 1)}):
            found.add((span.trace_id, span.span_id))
            parents.add((span.trace_id, span.parent_id or span.span_id))
            yield span
        yield from self._by_ids("trace_id", {f"{trace_id:032x}" for trace_id, _ in parents - found})

    def spans_of_group(self, group: Group, example: Span) -> Iterator[Span]:
        return self._spans(_in_group(group))

    def spans_elsewhere(self, group: Group, example: Span) -> Iterator[Span]:
        """A trace can be transferred, and is filed under the project of whichever span arrives first."""
        start, end = max(example.start_time - _REACH_NANOSECONDS, 0), example.start_time + _REACH_NANOSECONDS
        for other in self._other_projects:
            yield from other._spans(
                _in_group(group) | {"start_time": _rfc3339(start), "end_time": _rfc3339(end)}
            )

    def spans_with_ids(self, ids: Collection[Ids]) -> Iterator[Span]:
        unfound = set(ids)
        for project in self._all_projects():
            for span in project._by_ids("span_id", [f"{span_id:016x}" for _, span_id in unfound]):
                unfound.discard(ids_of(span))
                yield span
            if not unfound:
                return

    def _all_projects(self) -> Iterator["Phoenix"]:
        """This one first. The others are listed only if they are needed."""
        yield self
        yield from self._other_projects

    @cached_property
    def _other_projects(self) -> list["Phoenix"]:
        others = []
        try:
            with decoding(f"a reply of {self._api.name}"):
                for project in self._pages("/v1/projects", {}):
                    if self._project not in (project["name"], project["id"]):
                        others.append(other := copy.copy(self))
                        other._set_project(project["name"])
        except SourceError as error:
            # A gateway may let a key see one project only. What is then missing is reported.
            logger.warning("other projects are not searched: %s", error)
        return others

    def _session_traces(self, session: str) -> Iterator[str]:
        # Phoenix reads the value as JSON, and a session id may have been sent as a number.
        values = [json.dumps(session), *([session] if re.fullmatch(r"-?[1-9][0-9]*|0", session) else [])]
        for condition in (f"{key}:{value}" for key in SESSION_KEYS for value in values):
            yield from (f"{span.trace_id:032x}" for span in self._spans({"attribute": condition}))

    def _indexed_traces(self, session: str) -> list[str] | None:
        """Phoenix's attribute filter matches only ASCII. Its list of sessions has most others; else None."""
        with suppress(Refused), decoding(f"a reply of {self._api.name}"):
            reply = self._api.get(f"/v1/sessions/{quote(session, safe='', errors='replace')}")
            return [str(trace["trace_id"]) for trace in reply["data"]["traces"]]
        return None

    def _by_ids(self, field: str, ids: Iterable[str]) -> Iterator[Span]:
        ordered = sorted(ids)
        for start in range(0, len(ordered), _IDS_A_REQUEST):
            yield from self._spans({field: ordered[start : start + _IDS_A_REQUEST]})

    def _spans(self, query: Mapping[str, Any]) -> Iterator[Span]:
        with decoding(f"a reply of {self._api.name}"):
            yield from (phoenix_json.decode_span(span, self._origin) for span in self._span_dicts(query))

    def _span_dicts(self, query: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
        try:
            with decoding(f"a reply of {self._api.name}"):
                path = f"/v1/projects/{quote(self._identifier(), safe='')}/spans"
                yield from self._pages(path, {**query, "order": "asc"})
        except Refused as refusal:
            if refusal.status != 404:
                raise
            raise SourceError(
                f"{self._api.name} has no project {self._project} (HTTP 404); check the name and the address"
            ) from None

    def _identifier(self) -> str:
        """Phoenix takes a name in a path only if it has none of these characters, even escaped."""
        if not re.search(r"[/?#]|^\.+$", self._project):
            return self._project
        for project in self._pages("/v1/projects", {}):
            if project["name"] == self._project:
                return str(project["id"])
        raise Refused("no such project", 404)

    def _pages(self, path: str, query: Mapping[str, Any]) -> Iterator[Any]:
        cursor, used = None, set()
        while True:
            reply = self._api.request("GET", path, {**query, "limit": _PAGE, "cursor": cursor})
            self._check_version(reply.headers.get("x-phoenix-server-version", ""))
            page = self._api.json_of(reply, path)
            yield from page["data"]
            if not (cursor := page["next_cursor"]):
                return
            if cursor in used:
                raise SourceError(f"{self._api.name} gives the same page again; a proxy may drop the query")
            used.add(cursor)

    def _check_version(self, version: str) -> None:
        if not self._is_version_checked and (parts := re.match(r"([0-9]{1,9})\.([0-9]{1,9})", version)):
            self._is_version_checked = True
            if (int(parts[1]), int(parts[2])) < OLDEST_GOOD_VERSION:
                logger.warning(
                    "%s is version %s; before %d.%d, a search may have to read the whole project",
                    self._api.name,
                    parts[0],
                    *OLDEST_GOOD_VERSION,
                )


def _in_group(group: Group) -> dict[str, Any]:
    return {"attribute": f"{group[0]}:{json.dumps(group[1])}"}


def _rfc3339(nanoseconds: int | None, more: int = 0) -> str | None:
    if nanoseconds is None:
        return None
    return (fields.EPOCH + timedelta(microseconds=nanoseconds // 1000 + more)).isoformat()
