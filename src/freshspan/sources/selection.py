"""Which spans a user asked for, and which others it takes to restore them."""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

import msgspec

from freshspan.otlp.json_messages import parse_id
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES
from freshspan.restoring import group_of, holders_of
from freshspan.sources import fields
from freshspan.sources.errors import SourceError
from freshspan.spans import Span
from freshspan.spans.ancestry import Family, Relative, SpanKey, key_of

#: A trace id and a span id.
Ids = tuple[int, int]
#: An attribute and its value: see `group_of`.
Group = tuple[str, str]
#: A time, or how long before now.
Moment = str | date | datetime | timedelta

_AGO = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
#: RFC 3339, but the seconds or the whole time of day may be left out.
_TIME = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})(?:[T ]([0-9]{2}:[0-9]{2})(:[0-9.]+)?(.*))?")


def ids_of(span: Span) -> Ids:
    return span.trace_id, span.span_id


def distinct(spans: Iterable[Span]) -> Iterator[Span]:
    seen: set[SpanKey] = set()
    for span in spans:
        if (key := key_of(span)) not in seen:
            seen.add(key)
            yield span


@dataclass(frozen=True)
class Selection:
    """A span matches if it has one of the values of each field that has any. An empty selection is false."""

    span_ids: frozenset[int] = frozenset()
    trace_ids: frozenset[int] = frozenset()
    sessions: frozenset[str] = frozenset()
    #: In nanoseconds: the span starts at `since` or later, and before `until`.
    since: int | None = None
    until: int | None = None

    @classmethod
    def of(
        cls,
        span: str | Iterable[str] = (),
        trace: str | Iterable[str] = (),
        session: str | Iterable[str] = (),
        since: Moment | None = None,
        until: Moment | None = None,
    ) -> "Selection":
        """From what users give. Raises ValueError for an id or a time that cannot be read."""
        start, end = (None if each is None else _nanoseconds(each) for each in (since, until))
        if start is not None and end is not None and start >= end:
            raise ValueError("since must be earlier than until; a date alone means the start of that day")
        return cls(
            frozenset(parse_id(each.strip(), SPAN_ID_BYTES) for each in _several(span)),
            frozenset(parse_id(each.strip(), TRACE_ID_BYTES) for each in _several(trace)),
            frozenset(map(str, _several(session))),
            start,
            end,
        )

    def __bool__(self) -> bool:
        return self != Selection()

    @property
    def is_timed(self) -> bool:
        return self.since is not None or self.until is not None

    def admits(self, span: Span) -> bool:
        """Whether the span matches all but the sessions, which may depend on its ancestors."""
        return (
            (not self.span_ids or span.span_id in self.span_ids)
            and (not self.trace_ids or span.trace_id in self.trace_ids)
            and (self.since is None or self.since <= span.start_time)
            and (self.until is None or span.start_time < self.until)
        )

    def pick(
        self, spans: Iterable[Span], where: str, may_match: Callable[[Span], bool] = lambda span: True
    ) -> "Picked":
        picker = Picker(self)
        for span in spans:
            picker.add(span, may_match(span))
        return picker.result(where)


@dataclass
class Picked:
    """The spans that a selection matched, their groups and holders, and the ancestors that name agents."""

    keys: set[SpanKey] = field(default_factory=set)
    groups: set[Group] = field(default_factory=set)
    holders: set[Ids] = field(default_factory=set)
    ancestors: set[SpanKey] = field(default_factory=set)

    def needs(self, span: Span) -> bool:
        key = key_of(span)
        is_source = group_of(span) in self.groups or ids_of(span) in self.holders
        return is_source or key in self.keys or key in self.ancestors


class Picker:
    """Applies a selection to spans that pass by in any order, and keeps none of their content."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._family = selection, Family()
        self._candidates: list[tuple[Relative, Group | None]] = []
        self._holders: dict[Group | None, set[Ids]] = {}

    def add(self, span: Span, may_match: bool = True) -> None:
        if holders := holders_of(span):
            self._holders.setdefault(group_of(span), set()).update(holders)
        if not self._selection.trace_ids or span.trace_id in self._selection.trace_ids:
            relative = self._family.add(span)
            if may_match and self._selection.admits(span):
                self._candidates.append((relative, group_of(span)))

    def result(self, where: str) -> Picked:
        """Raises `SourceError` if an id matches no span."""
        selection, picked, sessions = self._selection, Picked(), set()
        # MLflow writes every attribute as JSON, so its sessions stand in quotes.
        asked = {json.dumps(each, ensure_ascii=False): each for each in selection.sessions}
        asked |= {each: each for each in selection.sessions}
        for span, group in self._candidates:
            if asked:
                if (session := session_of(span, self._family)) not in asked:
                    continue
                sessions.add(asked[session])
            picked.keys.add(key_of(span))
            picked.groups.update([group] if group else [])
            for key in map(key_of, self._family.ancestors(span)):
                if key in picked.ancestors:
                    break
                picked.ancestors.add(key)
        for group in picked.groups:
            picked.holders.update(self._holders.get(group, ()))
        absent = [
            *(f"span {each:016x}" for each in selection.span_ids.difference(key[1] for key in picked.keys)),
            *(f"trace {each:032x}" for each in selection.trace_ids.difference(key[0] for key in picked.keys)),
            *(f"session {each}" for each in selection.sessions.difference(sessions)),
        ]
        if absent:
            when = " in that time" if selection.is_timed else ""
            raise SourceError(f"found no {', '.join(sorted(absent))} in {where}{when}")
        return picked


def session_of(span: Span | Relative, family: Family) -> str | None:
    session = family.inherited(span).session
    return None if session is None else str(session)


def _several(values: str | Iterable[str]) -> Iterable[str]:
    return [values] if isinstance(values, str) else values


def _nanoseconds(moment: Moment) -> int:
    """A time with no zone is local, and a date is the start of that day."""
    with suppress(ValueError, OverflowError):
        if isinstance(moment, str) and (ago := _AGO.fullmatch(moment.strip())):
            moment = timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        if isinstance(moment, timedelta):
            return max(time.time_ns() - moment // timedelta(microseconds=1) * 1000, 0)
        if parts := _TIME.fullmatch(str(moment).strip().upper()):
            day, clock, seconds, zone = parts.groups("")
            parsed = msgspec.convert(f"{day}T{clock or '00:00'}{seconds or ':00'}{zone.strip()}", datetime)
            return max(fields.nanoseconds(parsed.astimezone()), 0)
    raise ValueError(
        f"{str(moment)!r} is not a date (2026-03-01), a time (2026-03-01T09:30, 2026-03-01T08:30Z) "
        "or an age (90m, 12h, 7d, 2w)"
    )
