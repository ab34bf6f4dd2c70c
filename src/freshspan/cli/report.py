"""`freshspan report`: what freshspan would save, or did, and what the prompts waste."""

import json
from dataclasses import asdict

import click

from freshspan.cli.arguments import reads_spans
from freshspan.cli.inputs import Inputs
from freshspan.cli.output import echo, safe
from freshspan.cli.progress import progress
from freshspan.cli.replaying import takes_options_for_every_window
from freshspan.engine.options import Options
from freshspan.report.advice import advise
from freshspan.report.replay import collected_warnings
from freshspan.report.spool import open_spool
from freshspan.report.survey import Survey
from freshspan.report.text import report_lines


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@takes_options_for_every_window
@reads_spans()
def report(inputs: Inputs, options: Options, as_json: bool) -> None:
    """Show what freshspan would save, or did, and what prompts waste.

    It opens with the best set-up that it has tried on these spans. On stock traces it also gives the size
    under each window. On bounded ones it gives the actual saving, and how many spans can be restored.
    The report quotes short excerpts of messages.
    """
    with open_spool() as spool, collected_warnings() as warnings:
        survey = Survey(spool, options)
        for span in inputs:
            survey.add(span, inputs.is_selected(span))
        with progress("Measuring", spool.distinct) as on_progress:
            findings = survey.run(on_progress)
    findings.genai_log_records = inputs.skipped.genai_log_records
    findings.advice = advise(findings)
    findings.warnings = warnings
    if as_json:
        click.echo(json.dumps(asdict(findings), indent=2))
        return
    for line in report_lines(findings):
        echo(safe(line, one_line=True))
    for warning in warnings:
        echo(f"Warning: {warning}", err=True)
