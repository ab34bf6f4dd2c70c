"""Logs and metrics, which the Collector and the console exporters write between the spans."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from freshspan.conventions.kinds import EVENT_NAMESPACE

#: A document with one of these members holds no span. The last is a column of ClickHouse's table of logs.
_SIGNS = frozenset(
    (
        *("resourceLogs", "resourceMetrics", "resourceProfiles", "resource_logs", "resource_metrics"),
        *("severity_number", "severityNumber", "SeverityNumber"),
    )
)


@dataclass
class Skipped:
    """What a reader has passed over."""

    #: Log records of GenAI events, which is where some instrumentors put the prompts.
    genai_log_records: int = 0

    def add(self, document: Mapping[str, Any]) -> None:
        for record in _log_records(document):
            self.genai_log_records += _event_name(record).startswith(EVENT_NAMESPACE)


def is_other_signal(document: Mapping[str, Any]) -> bool:
    return not _SIGNS.isdisjoint(document)


def _log_records(document: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    groups = document.get("resourceLogs") or document.get("resource_logs")
    if not groups:
        yield document
    for group in groups or ():
        for scoped in group.get("scopeLogs") or group.get("scope_logs") or ():
            yield from scoped.get("logRecords") or scoped.get("log_records") or ()


def _event_name(record: Mapping[str, Any]) -> str:
    """It has a field of its own since OTLP 1.5, and was an attribute before."""
    if name := record.get("eventName") or record.get("event_name") or record.get("EventName"):
        return str(name)
    attributes = record.get("attributes") or record.get("LogAttributes") or {}
    if isinstance(attributes, Mapping):
        return str(attributes.get("event.name", ""))
    for pair in attributes:
        if pair.get("key") == "event.name":
            return str(next(iter(pair["value"].values()), ""))
    return ""
