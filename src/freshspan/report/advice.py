"""What to do about a report's figures. Each rule speaks only when they call for it."""

from collections.abc import Iterator

from freshspan.prompts.wording import counted, saving
from freshspan.report.findings import Advice, Bounded, Report, Stock, Waste

#: The share of the bytes from which one cause is said to dominate.
_DOMINANT = 0.35
#: How much smaller the spans must get for a change to be worth making.
_WORTHWHILE, _WORTH_A_SESSION = 1.25, 1.1
#: Text with no long repeats compresses less than this.
_REPETITIVE = 5
#: The share of the prompts' bytes below which waste is listed, but not worth changing a loop for.
_NOTABLE = 0.02
#: Fewer breaks of one kind than this are incidents, such as one call for a summary.
_HABIT = 3


def advise(report: Report) -> list[Advice]:
    advice = [*_on_gains(report)]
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


def _on_gains(report: Report) -> Iterator[Advice]:
    """Changes that were tried on these spans, with catch-ups, and made them smaller."""
    stock, turn, delta = report.stock, report.live_windows["turn"], report.live_windows["delta"]
    if stock and stock.live_with_sessions and turn >= stock.live_with_sessions * _WORTH_A_SESSION:
        text = f"{stock.calls_without_session:,} of {stock.calls_with_history:,} calls have no session id. "
        if restarts := stock.restarts_without_session:
            text += f"{restarts:,} of them would be exported whole in mid-conversation. "
        text += (
            f"With one for each conversation, turn is {saving(turn, stock.live_with_sessions)}. Set "
            "session.id (OpenInference's using_session, or freshspan.agent(session_id=...))."
        )
        yield Advice("no_session", text)
    now = turn if stock else min(turn, report.bytes)
    if not delta or now < delta * _WORTHWHILE:
        return
    gain = f'window="delta" is {saving(now, delta)} than turn (with catch-ups), and restores exactly too.'
    if (share := report.instruction_and_tool_bytes / report.remaining_bytes) >= _DOMINANT:
        yield Advice("use_delta", f"Instructions and tools are {share:.0%} of what turn leaves. {gain}")
    elif now >= 2 * delta:
        yield Advice("long_turns", f"Under turn, spans repeat what it takes to read each alone. {gain}")


def _on_little_gain(report: Report, stock: Stock) -> Iterator[Advice]:
    least = min(*report.live_windows.values(), stock.live_with_sessions or report.bytes)
    if not report.model_calls:
        yield Advice("no_calls", "No span is a model call in a convention that freshspan knows.")
    elif report.hidden_calls == report.model_calls:
        text = "No model call holds a prompt that freshspan can read. Is content capture turned on?"
        yield Advice("no_messages", text)
    elif report.bytes < _WORTHWHILE * least:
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
