"""A report as plain lines of text."""

import textwrap
from collections.abc import Iterator

from freshspan.engine import Options
from freshspan.prompts.wording import counted, excerpt, saving, size
from freshspan.report.findings import Best, Bounded, Cause, Report, Stock, Waste

_WIDTH = 100
_WINDOWS = {"turn": "the default", "delta": "only what is new", "lossy": "cannot be restored"}
_STEPS = {"delta": "window delta", "sessions": "and session ids", "sharing": "and sharing across sessions"}
_STEP_WIDTH = 28


def report_lines(report: Report) -> Iterator[str]:
    """The lines hold users' text as it is: make them safe before printing."""
    yield from _counts(report)
    if report.spans:
        if report.best and report.is_best_worthwhile:
            yield from _best(report, report.best)
        yield from _sizes(report)
        yield from _remainder(report)
    if report.waste.calls or report.waste.skipped_calls:
        yield from _waste(report.waste)
    if report.advice:
        yield from ("", "Advice")
    for advice in report.advice:
        yield from textwrap.wrap(advice.text, _WIDTH, initial_indent="  - ", subsequent_indent="    ")


def _counts(report: Report) -> Iterator[str]:
    parts = [counted(report.spans, "span")]
    if report.model_calls or not report.other_prompts:
        hidden = f" ({report.hidden_calls:,} with no prompt)" if report.hidden_calls else ""
        parts.append(counted(report.model_calls, "model call") + hidden)
    if report.other_prompts:
        parts.append(f"{counted(report.other_prompts, 'prompt')} on spans that are not marked as model calls")
    yield ", ".join(parts)
    if report.duplicates:
        yield f"{counted(report.duplicates, 'duplicate span')} left out"


def _best(report: Report, best: Best) -> Iterator[str]:
    def row(label: str, count: int) -> str:
        return _row(label.ljust(_STEP_WIDTH), count, saving(report.bytes, count))

    about = "about " if _is_estimated(report) else ""
    yield ""
    yield f"Best set-up tried: {about}{saving(report.bytes, best.bytes)}, and every prompt can be restored"
    yield f"  Run: {best.command}"
    if any(step.change == "sessions" for step in best.steps):
        yield "  And set session.id on every span, with one id for each conversation."
    yield ""
    yield _row("now".ljust(_STEP_WIDTH), report.bytes)
    for step in best.steps:
        yield row(_STEPS[step.change], step.bytes)
    yield ""
    yield "  That holds in front of Phoenix or Jaeger (give the proxy your backend's address). Other backends"
    yield "  need catch-ups against lost requests, and so does the Python processor:"
    sharing = "" if best.share_within == Options().share_within else f', share_within="{best.share_within}"'
    yield f'  freshspan.instrument(window="delta"{sharing})'
    yield row("the same, with catch-ups", best.bytes_with_catch_ups)


def _is_estimated(report: Report) -> bool:
    return report.sampled_spans["others"] < report.spans


def _sizes(report: Report) -> Iterator[str]:
    yield from ("", f"Size ({report.unit})")
    yield from _bounded(report, report.bounded) if report.bounded else [_row("now", report.bytes)]
    if report.stock:
        yield from _windows(report, report.stock)
    for_turn, for_others = report.sampled_spans["turn"], report.sampled_spans["others"]
    if for_turn < report.spans:
        yield f"  Forecasts and what remains are estimated, from {for_others:,} to {for_turn:,} of the spans."
    elif _is_estimated(report) and (report.stock or report.advice or report.is_best_worthwhile):
        which = "All forecasts but the first for turn" if report.stock else "Forecasts"
        yield f"  {which} are estimated, from {for_others:,} of the spans."
    if report.derived_bytes:
        yield f"  Not counted, since they were not sent: {size(report.derived_bytes)} that Phoenix derived."
    if report.cut_spans:
        yield f"  {counted(report.cut_spans, 'span')} already cut at the SDK's limit (by default 128)"


def _row(label: str, count: int, remark: str = "") -> str:
    return f"  {label:<10}{size(count):>9}   {remark}".rstrip()


def _windows(report: Report, stock: Stock) -> Iterator[str]:
    for name, count in stock.windows.items():
        yield _row(name, count, f"{saving(report.bytes, count):<16}{_WINDOWS[name]}")
    costlier = {name: count for name, count in report.live_windows.items() if count > stock.windows[name]}
    if costlier:
        yield "  Live, with the catch-ups that mend lost requests (at one span a request):"
    for name, count in costlier.items():
        yield _row(name, count, saving(report.bytes, count))


def _bounded(report: Report, bounded: Bounded) -> Iterator[str]:
    is_whole = bounded.is_whole
    spans = counted(bounded.spans, "bounded span")
    change = saving(bounded.original_bytes, report.bytes) if is_whole else "the whole saving is unknown"
    yield _row("restored", bounded.original_bytes, "" if is_whole else "without the text that is missing")
    yield _row("now", report.bytes, change)
    yield f"  {spans}: {bounded.restorable:,} can be restored ({counted(bounded.fresh, 'fresh call')})"
    yield from (f"    {line}" for line in bounded.incomplete)


def _remainder(report: Report) -> Iterator[str]:
    def share(count: int) -> str:
        return f"  {size(count):>9} {count / report.remaining_bytes:>4.0%}"

    remain = "that remain under turn" if report.stock else "that remain"
    yield from ("", f"Largest spans {remain}")
    for spans in report.largest_spans:
        largest = f" (most in {spans.largest_attribute})" if spans.largest_attribute else ""
        yield f"{share(spans.bytes)}  {excerpt(spans.name)}{largest}"
    if report.largest_attributes:
        yield from ("", f"Largest attributes {remain}")
    for each in report.largest_attributes:
        yield f"{share(each.bytes)}  {each.name} on {each.on}"
    if report.compression:
        yield f"  zstd shrinks all remaining text {report.compression:g}x (unique text: usually 2x to 4x)."


def _waste(waste: Waste) -> Iterator[str]:
    yield from ("", "Prompt waste (bytes of messages)")
    tokens = _tokens(waste.prompt_tokens, waste.cached_tokens)
    yield f"  {counted(waste.calls, 'call')} sent {size(waste.prompt_bytes)}{tokens}"
    if waste.skipped_calls:
        yield f"  {counted(waste.skipped_calls, 'call')} left out, because part of the prompt is missing"
    if not waste.calls:
        return
    yield f"  Copies within a prompt: {_resent(waste.copied_bytes, waste.calls_with_copies)}"
    for copy in waste.copies[:5]:
        most = f"up to {copy.most_copies} copies (span {copy.span_id})"
        yield f"    {size(copy.resent_bytes):>9}  {copy.role} message, {most}"
        yield f'{"":15}"{copy.excerpt}"'

    major, minor = waste.cache_breaks, waste.end_changes
    yield f"  Cache breaks: {_total(major)}"
    for cause in major[:5]:
        yield from _cause(cause)
    if minor:
        yield f"  Changes at the end only (expected when reminders expire): {_total(minor)}"
        yield from _cause(minor[0])


def _total(causes: list[Cause]) -> str:
    return _resent(sum(cause.resent_bytes for cause in causes), sum(cause.calls for cause in causes))


def _resent(count: int, calls: int) -> str:
    return f"{size(count)} re-sent in {counted(calls, 'call')}" if calls else "none"


def _cause(cause: Cause) -> Iterator[str]:
    what = "the tools" if cause.role == "tools" else f"{cause.role} message"
    calls = counted(cause.calls, "call") + _tokens(cause.prompt_tokens, cause.cached_tokens)
    yield f"    {size(cause.resent_bytes):>9}  {what} {cause.change}, in {calls}"
    example = cause.examples[0]
    where = f"message {example.message}" if example.message else "ahead of the history"
    yield f"{'':15}{where}, from span {example.previous_span_id} to {example.span_id}"
    for sign, text in (("-", example.before), ("+", example.after)):
        if text:
            yield f'{"":15}{sign} "{text}"'


def _tokens(prompt: int | None, cached: int | None) -> str:
    from_cache = "" if cached is None else f", {cached:,} read from the cache"
    return "" if prompt is None else f" ({counted(prompt, 'prompt token')}{from_cache})"
