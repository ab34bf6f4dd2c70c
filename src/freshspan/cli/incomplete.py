"""Tell on stderr which spans could not be completed, and what they would need."""

from dataclasses import dataclass

from freshspan.cli.output import echo, safe
from freshspan.conventions.kinds import Kind
from freshspan.layout.recognising import kind_of_span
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
    lacks_holders: bool


class Incomplete:
    """It keeps a line on each span, and never the span: restored ones may not fit in memory together."""

    def __init__(self) -> None:
        self._lacks: dict[SpanKey, _Lack] = {}

    def __bool__(self) -> bool:
        return bool(self._lacks)

    def add(self, restored: Restored, line: str) -> None:
        self._lacks[key_of(restored.span)] = _Lack(
            line,
            ledger=restored.ledger if restored.missing else None,
            call=restored.call or 0,
            is_model_call=kind_of_span(restored.span) is Kind.CALL,
            lacks_holders=bool(restored.missing_holders),
        )

    def report(self) -> None:
        lacks = list(self._lacks.values())
        calls = sum(lack.is_model_call for lack in lacks)
        which = "" if calls == len(lacks) else f", with {counted(calls, 'model call')} among them"
        echo(f"Incomplete, and flagged so in the output: {counted(len(lacks), 'span')}{which}.", err=True)
        listed = lacks if len(lacks) <= _LISTED else _most_telling(lacks)
        for lack in listed:
            echo(f"  {safe(lack.line, one_line=True)}", err=True)
        if len(listed) < len(lacks):
            echo(f"  and {len(lacks) - len(listed):,} more", err=True)
        if any(lack.lacks_holders for lack in lacks):
            echo("To restore shared instructions and tools, add the traces named to the input.", err=True)


def _most_telling(lacks: list[_Lack]) -> list[_Lack]:
    """Each ledger's last incomplete call, which names all the calls that it lacks, and some other spans."""
    in_order = sorted(lacks, key=lambda lack: lack.call)
    last_calls = {lack.ledger: lack for lack in in_order if lack.ledger}
    others = [lack for lack in lacks if not lack.ledger]
    return [*last_calls.values(), *others[:_LISTED]]
