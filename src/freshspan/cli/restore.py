"""`freshspan restore`: write bounded spans out whole, or send them again."""

import sys
from collections.abc import Iterator
from functools import cached_property

import click

from freshspan.cli import datasets
from freshspan.cli.arguments import reads_spans
from freshspan.cli.cataloguing import add_surroundings, open_catalog
from freshspan.cli.copies import Copier
from freshspan.cli.in_place import WithInPlace, restore_in_place
from freshspan.cli.incomplete import Incomplete
from freshspan.cli.inputs import Inputs
from freshspan.cli.output import echo, name_of, open_output, safe
from freshspan.cli.progress import progress
from freshspan.cli.sending import endpoint_option_value, send_spans, shown
from freshspan.prompts.catalog import Catalog
from freshspan.prompts.joining.calls import Call
from freshspan.prompts.reading.prompt import is_model_call, may_add_to_held
from freshspan.prompts.wording import counted
from freshspan.restoring import Archive, is_history_span
from freshspan.sources import SourceError
from freshspan.sources.otlp_json import write_spans
from freshspan.sources.selection import Ids, ids_of
from freshspan.spans import Span

#: With more model calls than this, the ids of their copies are not listed.
_LISTED = 10


@click.command(
    cls=WithInPlace,
    in_place=restore_in_place,
    short_help="Write spans out whole again, as OTLP, messages or ATIF.",
)
@click.option("-o", "--output", metavar="OUT", help="The file to write; - for standard output.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["otlp", "messages", "atif"]),
    default="otlp",
    show_default=True,
    help="Spans as OTLP JSON, one model call a line for evals and fine-tuning, or ATIF trajectories.",
)
@click.option("--reply-apart", is_flag=True, help='With --format messages: put the reply under "reply".')
@click.option(
    "--send",
    metavar="URL",
    callback=endpoint_option_value,
    help="Send restored copies under new ids to this OTLP/HTTP address.",
)
@click.option(
    "--send-project",
    metavar="NAME",
    help="The Phoenix project for the copies. Default: that of the originals, with -restored appended.",
)
@reads_spans()
def restore(
    output: str | None,
    form: str,
    reply_apart: bool,
    send: str | None,
    send_project: str | None,
    inputs: Inputs,
) -> None:
    """Rebuild every prompt in full, from files or from a server.

    If a prompt cannot be completed, what there is of it is written and flagged, the missing calls are
    named on stderr, and the exit status is 1.

    For the spans in Phoenix's database, see `freshspan restore --in-place --help`.
    """
    if not output and not send:
        raise click.UsageError("give -o OUT (- for standard output), --send URL, or both")
    if not output and form != "otlp":
        raise click.UsageError(f"--format {form} needs -o OUT; --send always sends OTLP")
    if reply_apart and form != "messages":
        raise click.UsageError("--reply-apart needs --format messages")
    if send_project and not send:
        raise click.UsageError("--send-project needs --send URL")

    job = _Job(inputs)
    if output and form == "otlp":
        job.write_spans(output)
    elif output:
        job.write_calls(output, form, reply_apart)
    if send:
        job.send(send, send_project)
    if job.incomplete:
        job.incomplete.report()
        sys.exit(1)


class _Job:
    """Restores one span at a time: the output grows with the square of a conversation, and is never held."""

    def __init__(self, inputs: Inputs) -> None:
        self.incomplete = Incomplete()
        self._inputs, self._hidden = inputs, 0

    def write_spans(self, output: str) -> None:
        with open_output(output, self._inputs.paths) as stream:
            write_spans(self._spans(), stream)
        echo(f"Wrote {counted(len(self._index[1]), 'span')} to {name_of(output)}.", err=True)

    def write_calls(self, output: str, form: str, reply_apart: bool) -> None:
        with (
            datasets.opened(output, self._inputs.paths, takes_directory=form == "atif") as target,
            open_catalog() as catalog,
        ):
            if form == "atif":
                summary = datasets.write_atif(self._calls(catalog), catalog.tree, target)
            else:
                summary = datasets.write_messages(self._calls(catalog), target, reply_apart)
        echo(summary, err=True)
        if self._hidden:
            echo(f"Left out: {_no_prompt(self._hidden)}.", err=True)

    def send(self, url: str, project: str | None) -> None:
        copier = Copier(set(self._index[1]), project)
        listed: list[str] = []

        def copies() -> Iterator[Span]:
            for span in self._spans():
                yield (copy := copier.copy(span))
                if len(listed) <= _LISTED and is_model_call(span):
                    old, new = span, copy
                    listed.append(
                        f"  {old.span_id:016x} is now {new.span_id:016x}, in trace {new.trace_id:032x}"
                    )

        echo(f"Sent {counted(send_spans(copies(), url), 'span')} to {shown(url)} under new ids.", err=True)
        for name in sorted(copier.projects):
            echo(f"In Phoenix, look in the project {safe(name, one_line=True)}.", err=True)
        for line in listed if len(listed) <= _LISTED else ():
            echo(line, err=True)

    @cached_property
    def _index(self) -> tuple[Archive, list[Ids]]:
        """Every message, and the ids of the spans to restore."""
        archive, keys = Archive(), []
        for span in self._inputs:
            archive.add(span)
            if self._is_wanted(span):
                keys.append(ids_of(span))
        return archive, keys

    def _is_wanted(self, span: Span) -> bool:
        return self._inputs.is_selected(span) and not is_history_span(span)

    def _spans(self) -> Iterator[Span]:
        archive = self._index[0]
        for restored in map(archive.restore, filter(self._is_wanted, self._inputs)):
            if restored.missing:
                self.incomplete.add(restored, restored.describe())
            yield restored.span

    def _calls(self, catalog: Catalog) -> Iterator[Call]:
        self._fill(catalog)
        done = 0
        with progress("Restoring", len(catalog.wanted)) as report:
            for done, call in enumerate(catalog.model_calls(), 1):
                if call.is_hidden:
                    self._hidden += 1
                    continue
                if call.problem:
                    self.incomplete.add(call.restored, call.describe())
                yield call
                report(done)
        if done == self._hidden:
            only = f", only {_no_prompt(done)}" if done else ""
            raise SourceError(f"found no model call with a recorded prompt in {self._inputs.name}{only}")

    def _fill(self, catalog: Catalog) -> None:
        continuing: dict[int, Span] = {}
        for span in self._inputs:
            catalog.add(span, wanted=self._inputs.is_selected(span))
            # A history that the provider holds is on other spans, which a selection may leave out.
            if self._inputs.has_selection and may_add_to_held(span):
                continuing.setdefault(span.trace_id, span)
        if continuing:
            add_surroundings(catalog, self._inputs, list(continuing.values()))


def _no_prompt(count: int) -> str:
    return f"{counted(count, 'call')} whose prompt the instrumentor hid or did not capture"
