"""Tell on stderr which spans could not be completed, and which calls they would need."""

from dataclasses import dataclass

from freshspan.cli.output import echo, safe
from freshspan.conventions.kinds import Kind, kind_of
from freshspan.prompts.wording import counted
from freshspan.restoring import Restored
from freshspan.spans.ancestry import SpanKey, key_of

#: Up to this many spans are listed one by one.
_LISTED = 20


@dataclass(frozen=True, slots=True)
class _Lack:
    line: str
    ledger: str | None
    call: int
    is_model_call: bool


class Incomplete:
    """It keeps a line on each span, and never the span: restored ones may not fit in memory together."""

    def __init__(self) -> None:
        self._entries: dict[SpanKey, _Lack] = {}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, restored: Restored, line: str) -> None:
        ledger = restored.ledger if restored.missing else None
        is_call = kind_of(restored.span.attributes) is Kind.CALL
        self._entries[key_of(restored.span)] = _Lack(line, ledger, restored.call or 0, is_call)

    def report(self) -> None:
        entries = list(self._entries.values())
        listed = entries
        if len(entries) > _LISTED:
            # A ledger's last incomplete call names all the calls that its earlier ones lack.
            last = {
                entry.ledger: entry for entry in sorted(entries, key=lambda each: each.call) if entry.ledger
            }
            listed = [*last.values(), *[entry for entry in entries if not entry.ledger][:_LISTED]]
        calls = sum(entry.is_model_call for entry in entries)
        which = "" if calls == len(entries) else f", with {counted(calls, 'model call')} among them"
        echo(f"Incomplete, and flagged so in the output: {counted(len(entries), 'span')}{which}.", err=True)
        for entry in listed:
            echo(f"  {safe(entry.line, one_line=True)}", err=True)
        if len(listed) < len(entries):
            echo(f"  and {len(entries) - len(listed):,} more", err=True)
