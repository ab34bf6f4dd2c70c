"""What to do about a report's figures. Each rule speaks only when they call for it."""

from collections.abc import Iterator

from freshspan.prompts.wording import counted, saving
from freshspan.report.breaks import PREAMBLE
from freshspan.report.findings import Advice, Bounded, Report, Stock, Waste

#: The share of the bytes from which one cause is said to dominate.
_DOMINANT = 0.35
#: How much smaller the spans must get for a change to be worth making.
_WORTHWHILE = 1.25
#: The share of the prompts' bytes below which waste is listed, but not worth changing a loop for.
_NOTABLE = 0.02
#: Fewer breaks of one kind than this are incidents, such as one call for a summary.
_HABIT = 3


def advise(report: Report) -> list[Advice]:
    advice: list[Advice] = []
    if report.stock:
        advice += _on_stock(report, report.stock)
    if report.bounded:
        advice += _on_bounded(report, report.bounded)
    if report.cut_spans:
        text = (
            "What the SDK's limit cut cannot be restored. FreshnessSpanProcessor lifts that limit, unless an "
            "OTEL_*_LIMIT variable sets it. New spans will then be whole, so sizes will differ from these."
        )
        advice.append(Advice("cut_spans", text))
    return [*advice, *_on_waste(report.waste)]


def _on_stock(report: Report, stock: Stock) -> Iterator[Advice]:
    turn, delta = stock.windows["turn"], stock.windows["delta"]
    if not stock.calls_with_history:
        if report.model_calls:
            text = "No model call holds a list of messages. Check that your instrumentor records content."
            yield Advice("no_messages", text)
        elif report.spans:
            yield Advice("no_calls", "No span is a model call in the OpenInference or GenAI conventions.")
        return
    if stock.calls_without_session and stock.calls_with_history > 1:
        text = f"{stock.calls_without_session:,} of {stock.calls_with_history:,} calls have no session id. "
        if stock.restarts_without_session:
            text += (
                f"{stock.restarts_without_session:,} of them would be exported whole in mid-conversation. "
            )
        text += (
            "Set session.id (OpenInference's using_session, or freshspan.agent(session_id=...)), so that a "
            "conversation stays bounded from one agent span to the next, and users stay apart."
        )
        yield Advice("no_session", text)
    if turn >= delta * _WORTHWHILE:
        gain = f'window="delta" is {saving(turn, delta)} than turn, and restores exactly too.'
        if (share := report.instruction_and_tool_bytes / turn) >= _DOMINANT:
            yield Advice("use_delta", f"Instructions and tools are {share:.0%} of what turn leaves. {gain}")
        elif turn >= 2 * delta:
            yield Advice("long_turns", f"Under turn, each call repeats the steps of its turn so far. {gain}")
    if report.bytes < min(turn, delta) * _WORTHWHILE and not report.bounded:
        largest = report.largest_attributes[0]
        cause = (
            f"{stock.fresh_calls:,} of {stock.calls_with_history:,} calls repeat no earlier call's history"
            if 2 * stock.fresh_calls > stock.calls_with_history
            else f"few of their bytes are repeats. The largest part is {largest.name} on {largest.on}"
        )
        yield Advice("little_to_save", f"freshspan would save little on these spans: {cause}.")


def _on_bounded(report: Report, bounded: Bounded) -> Iterator[Advice]:
    if lacking := bounded.spans - bounded.restorable - bounded.lossy:
        text = (
            f"{counted(lacking, 'span')} cannot be restored from these spans alone. Add the earlier traces "
            'of the same sessions. If sampling or retention removes whole traces, set share_within="trace".'
        )
        yield Advice("missing_spans", text)
    if bounded.lossy:
        text = f'{counted(bounded.lossy, "span")} lost messages to window="lossy". The default loses none.'
        yield Advice("lossy", text)
    # Instructions that change on every call are on every span under any window.
    changes = sum(c.calls for c in report.waste.cache_breaks if c.role in PREAMBLE)
    share = report.instruction_and_tool_bytes / report.bytes
    if not report.stock and share >= _DOMINANT and 4 * changes < report.waste.calls:
        text = (
            f'Instructions and tools are {share:.0%} of these bytes. window="delta" exports them only once.'
        )
        yield Advice("use_delta", text)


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
