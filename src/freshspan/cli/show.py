"""`freshspan show`: print the whole prompt of one call."""

import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import click

from freshspan.cli.arguments import parse_selection, reads_spans
from freshspan.cli.cataloguing import add_surroundings, open_catalog
from freshspan.cli.inputs import Inputs
from freshspan.cli.output import STANDARD_OUTPUT, echo, open_output, safe
from freshspan.prompts.catalog import Catalog, needs_earlier_calls
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.threads import Threads
from freshspan.prompts.reading.prompt import is_model_call
from freshspan.prompts.writing.changes import changes
from freshspan.prompts.writing.display import Line, Look, header, whole_prompt
from freshspan.prompts.writing.request import request_json
from freshspan.restoring import is_history_span
from freshspan.spans import Span
from freshspan.spans.ancestry import SpanKey, key_of

_STYLES: dict[Look, dict[str, Any]] = {
    "heading": {"bold": True},
    "quiet": {"dim": True},
    "warning": {"fg": "yellow", "bold": True},
    "added": {"fg": "green"},
    "removed": {"fg": "red"},
}


@click.command(short_help="Print the whole prompt of one model call.")
@click.argument("span_id")
@click.option("--diff", is_flag=True, help="Show only what changed since the previous call.")
@click.option("--json", "as_json", is_flag=True, help="Print the exact request, as JSON.")
@reads_spans(span_option=False)
def show(span_id: str, diff: bool, as_json: bool, inputs: Inputs) -> None:
    """Print the whole prompt of the model call SPAN_ID, from files or from a server.

    Messages that cannot be found are marked where they belong, and the exit status is then 1.
    """
    if diff and as_json:
        raise click.UsageError("--diff and --json cannot be combined")
    inputs.select_spans(parse_selection(span=span_id).span_ids)
    with open_catalog() as catalog:
        matches = []
        for each in inputs:
            catalog.add(each)
            if inputs.is_selected(each):
                matches.append(each)
        span = _the_span(matches)
        call = catalog.read(span)
        if call.is_hidden and not call.prompt.instructions:
            raise click.ClickException(safe(_why_no_prompt(call), one_line=True))
        if as_json:
            with open_output(STANDARD_OUTPUT) as stream:
                stream.write(request_json(call) + "\n")
        elif is_model_call(span) and (diff or call.restored.call or needs_earlier_calls(call)):
            add_surroundings(catalog, inputs, [span])
            call = _print_in_conversation(catalog.read(span), catalog, diff)
        else:
            _print(chain(header(call), whole_prompt(call)))
    if call.problem:
        echo(f"Incomplete: {safe(call.describe(), one_line=True)}", err=True)
        sys.exit(1)


def _the_span(matches: Sequence[Span]) -> Span:
    span = max(matches, key=lambda each: each.start_time)
    name = f"span {span.span_id:016x}"
    traces = sorted({f"{each.trace_id:032x}" for each in matches})
    if len(traces) > 1:
        raise click.ClickException(
            f"{len(traces)} traces have a {name}; add --trace {' or '.join(traces[:5])}"
        )
    if is_history_span(span):
        parent = f" {span.parent_id:016x}" if span.parent_id else ""
        raise click.ClickException(f"{name} only carries messages ahead of a call; show its parent{parent}")
    if len({each.start_time for each in matches}) > 1:
        echo(f"Several runs used the ids of {name}. This is the latest.", err=True)
    return span


def _why_no_prompt(call: Call) -> str:
    span = call.span
    name = f"span {call.span_id} ({span.name})"
    if not is_model_call(span):
        return f"{name} is not a model call, and holds no messages"
    parent = f", or the prompt is on its parent {span.parent_id:016x}" if span.parent_id else ""
    return f"{name} records no prompt: its instrumentor hides or does not capture content{parent}"


def _print_in_conversation(call: Call, catalog: Catalog, diff: bool) -> Call:
    """Returns the call as it was printed."""
    whole = catalog.whole(call)
    previous, numbers = _place_of(whole, catalog)
    # A span that no ledger counted gives no sign of whether the earlier calls are all there.
    number = numbers[key_of(call.span)] if call.restored.call else None
    if not diff or not previous:
        _print(header(whole, number))
        if diff:
            _print([Line("no earlier call of this conversation was found, so all of it is new", "quiet")])
        _print(whole_prompt(whole))
        return whole
    before = catalog.read_key(previous)
    # A request that adds to a history which the provider holds is itself the change.
    if not call.prompt.adds_to_held:
        before, call = catalog.whole(before), whole
    _print(header(call, number))
    _print(changes(before, call, numbers[previous] if number else None))
    return call


def _place_of(call: Call, catalog: Catalog) -> tuple[SpanKey | None, dict[SpanKey, int]]:
    """The call before this one in its conversation, and the number of each call in its own."""
    threads = Threads()
    numbers: dict[SpanKey, int] = {}
    earlier = (each for each in catalog.before(call) if not each.is_hidden)
    for each in chain(earlier, [call]):
        previous = threads.add(each).previous
        number = numbers[previous] + 1 if previous else 1
        if each.restored.missing:
            # Only its ledger knows of the calls that an incomplete one lacks.
            number = max(number, each.restored.call or 0)
        numbers[key_of(each.span)] = number
    return previous, numbers


def _print(lines: Iterable[Line]) -> None:
    for text, look in lines:
        echo(text.replace("\n", "\\n"), **_STYLES.get(look, {}))
