"""What to do about a report's figures. Each rule speaks only when they call for it."""

from collections.abc import Iterator
from itertools import pairwise

from freshspan.prompts.wording import counted, saving
from freshspan.report.findings import WORTHWHILE, Advice, Best, Bounded, Report, Stock, Waste
from freshspan.report.set_ups import WORTH_A_CHANGE

#: The share of the bytes from which one cause is said to dominate.
_DOMINANT = 0.35
#: Text with no long repeats compresses less than this.
_REPETITIVE = 5
#: The share of the prompts' bytes below which waste is listed, but not worth changing a loop for.
_NOTABLE = 0.02
#: Fewer breaks of one kind than this are incidents, such as one call for a summary.
_HABIT = 3
_ONTO_SPANS = (
    "OpenTelemetry's own instrumentors put them on spans with "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
)


def advise(report: Report) -> list[Advice]:
    advice = [*_on_sessions(report), *_on_delta(report)]
    if report.best and report.is_best_worthwhile:
        advice += _on_sharing(report.best)
    advice += _on_absent_prompts(report)
    if report.bounded:
        advice += _on_gaps(report.bounded)
    elif report.stock and report.spans:
        advice += _on_little_gain(report, report.stock)
    if report.cut_spans:
        text = (
            "What the SDK's limit cut cannot be restored. FreshnessSpanProcessor lifts that limit, unless an "
            "OTEL_*_LIMIT variable sets it. New spans will then be whole, so sizes will differ from these."
        )
        advice.append(Advice("cut_spans", text))
    return [*advice, *_on_waste(report.waste)]


def _on_sessions(report: Report) -> Iterator[Advice]:
    stock, turn = report.stock, report.live_windows["turn"]
    if stock and stock.live_with_sessions and turn >= stock.live_with_sessions * WORTH_A_CHANGE:
        text = f"{stock.calls_without_session:,} of {stock.calls_with_history:,} calls have no session id. "
        if restarts := stock.restarts_without_session:
            text += f"{restarts:,} of them would be exported whole in mid-conversation. "
        text += (
            f"With one for each conversation, turn is {saving(turn, stock.live_with_sessions)}. Set "
            "session.id (OpenInference's using_session, or freshspan.agent(session_id=...))."
        )
        yield Advice("no_session", text)


def _on_delta(report: Report) -> Iterator[Advice]:
    turn, delta = report.live_windows["turn"], report.live_windows["delta"]
    now = turn if report.stock else min(turn, report.bytes)
    if not delta or now < delta * WORTHWHILE:
        return
    gain = f'window="delta" is {saving(now, delta)} than turn (with catch-ups), and restores exactly too.'
    if (share := report.instruction_and_tool_bytes / report.remaining_bytes) >= _DOMINANT:
        yield Advice("use_delta", f"Instructions and tools are {share:.0%} of what turn leaves. {gain}")
    elif now >= 2 * delta:
        yield Advice("long_turns", f"Under turn, spans repeat what it takes to read each alone. {gain}")


def _on_sharing(best: Best) -> Iterator[Advice]:
    for before, step in pairwise(best.steps):
        if step.change == "sharing" and step.bytes * WORTH_A_CHANGE <= before.bytes:
            text = (
                'Each session pays again for the same instructions and tools. With share_within="service", '
                f"delta is {saving(before.bytes, step.bytes)}. Spans then rely on other users' spans, so "
                "read docs/sharing.md if you sample or delete traces."
            )
            yield Advice("share_across_sessions", text)


def _on_absent_prompts(report: Report) -> Iterator[Advice]:
    has_no_prompt = report.hidden_calls == report.model_calls and not report.other_prompts
    if report.genai_log_records and (report.hidden_calls or has_no_prompt):
        text = (
            f"The prompts are in log records ({report.genai_log_records:,} of them here), and freshspan "
            f"shrinks only spans. {_ONTO_SPANS}"
        )
        yield Advice("prompts_in_logs", text)
    elif has_no_prompt and report.model_calls:
        text = (
            "No model call holds a prompt that freshspan can read. Either content capture is off, or the "
            f"prompts are sent as log records. {_ONTO_SPANS}"
        )
        yield Advice("no_messages", text)
    elif has_no_prompt and report.spans and not report.bounded:
        yield Advice("no_calls", "No span is a model call, or holds a conversation.")


def _on_little_gain(report: Report, stock: Stock) -> Iterator[Advice]:
    least = min(*report.live_windows.values(), stock.live_with_sessions or report.bytes)
    if report.best and not report.is_best_worthwhile and report.bytes < WORTHWHILE * least:
        text = "freshspan would save little on these spans."
        if 2 * stock.fresh_calls > stock.calls_with_history:
            text += f" {stock.fresh_calls:,} of {stock.calls_with_history:,} calls start a new history."
        if report.compression and report.compression >= _REPETITIVE:
            text += f" Their text does repeat: zstd shrinks it {report.compression:g}x."
        yield Advice("little_to_save", text)


def _on_gaps(bounded: Bounded) -> Iterator[Advice]:
    if lacking := bounded.spans - bounded.restorable - bounded.lossy:
        text = (
            f"{counted(lacking, 'span')} cannot be restored from these spans alone. Add the other traces "
            'of the same sessions. If sampling or retention removes whole traces, set share_within="trace".'
        )
        yield Advice("missing_spans", text)
    if bounded.lossy:
        text = f'{counted(bounded.lossy, "span")} lost messages to window="lossy". The default loses none.'
        yield Advice("lossy", text)


def _on_waste(waste: Waste) -> Iterator[Advice]:
    least = waste.prompt_bytes * _NOTABLE
    if waste.copied_bytes > least:
        text = (
            f"Copies are {waste.copied_bytes / waste.prompt_bytes:.0%} of what the model was sent. "
            "freshspan.annotate lets a reminder expire, or keeps only the latest copy of a message."
        )
        yield Advice("copies", text)
    habits = [cause for cause in waste.cache_breaks if cause.calls >= _HABIT]
    if (resent := sum(cause.resent_bytes for cause in habits)) > least:
        text = (
            f"{resent / waste.prompt_bytes:.0%} of what the model was sent had been sent before, but came "
            "after a change. Keep the start of a prompt the same, and put what varies at its end."
        )
        yield Advice("cache_breaks", text)
