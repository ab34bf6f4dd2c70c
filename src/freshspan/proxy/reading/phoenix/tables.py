"""A shortcut for the rows of a table, which show only how a span's input and output begin.

A long conversation's prompts begin as its latest fresh call did. So the calls in between are only counted,
to see that none is lost. Whatever this cannot show is left to be restored in full.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from freshspan.layout.attributes import CALL, FRESH, FRESHNESS, HISTORY_SPAN, LEDGER
from freshspan.proxy.reading.exchange import Caller
from freshspan.proxy.reading.gathering import ByGroup, by_group
from freshspan.proxy.reading.phoenix.queries import LONGEST_CONVERSATION, Period, Project, Queries
from freshspan.proxy.reading.phoenix.selections import Field
from freshspan.proxy.reading.phoenix.span_fields import TRUNCATED_CHARACTERS
from freshspan.proxy.reading.phoenix.stored_spans import SENT_TOGETHER, StoredSpans, attribute_in_filter
from freshspan.proxy.reading.phoenix.whole_span import IN_TABLES, StoredSpan, WholeSpan
from freshspan.proxy.reading.previews import previews
from freshspan.restoring import Archive, is_history_span
from freshspan.restoring.opened import count_in
from freshspan.sources.errors import decoding
from freshspan.spans import Span

#: With fewer calls outside the table, fetching them all is as quick as counting them.
_FEWEST_CALLS_SAVED = 20
_COUNT = """
query ($project: ID!, $condition: String, $times: TimeRange) {
  node(id: $project) { ... on Project { recordCount(filterCondition: $condition, timeRange: $times) } }
}"""


def shows_only_beginnings(field: Field) -> bool:
    if field.name in ("input", "output"):
        return all(name != "value" for _, name in field.members)
    return field.name == "metadata"


def rows(
    caller: Caller, stored: StoredSpans, project: Project, spans: Sequence[StoredSpan]
) -> Iterator[WholeSpan]:
    """For some of these spans, all that the fields need for which `shows_only_beginnings` holds."""
    by_id = {each.span.span_id: each for each in spans}
    groups = by_group(each.span for each in spans).values()
    calls = [span for members in groups if _is_worth_it(members) for span in members]
    if not calls:
        return
    period = Period.around(span.start_time for span in calls).extended(LONGEST_CONVERSATION, SENT_TOGETHER)
    if not _has_every_call(Queries(caller), project, calls, period):
        return
    fetch = partial(_fresh_calls, stored, project, period)
    for outcome in previews(caller, project, calls, _preview, fetch, stored.find_holders):
        yield WholeSpan(by_id[outcome.stored.span_id], outcome)


def _is_worth_it(members: Sequence[Span]) -> bool:
    """Any other span than a model call will have the whole group fetched anyway."""
    if any(LEDGER not in span.attributes or is_history_span(span) for span in members):
        return False
    return _last_calls(members).total() - len(members) >= _FEWEST_CALLS_SAVED


def _last_calls(spans: Iterable[Span]) -> Counter[str]:
    """For each ledger, the highest call number among these spans."""
    last: Counter[str] = Counter()
    for span in spans:
        ledger = str(span.attributes[LEDGER])
        last[ledger] = max(last[ledger], count_in(span.attributes.get(CALL)) or 0)
    return last


def _has_every_call(queries: Queries, project: Project, calls: Sequence[Span], period: Period) -> bool:
    last = _last_calls(calls)
    ledger, call = attribute_in_filter(LEDGER), attribute_in_filter(CALL)
    up_to_last = " or ".join(f"({ledger} == {each!r} and {call} <= {count})" for each, count in last.items())
    variables = {
        "project": project.identifier,
        "condition": f"({up_to_last}) and name != {HISTORY_SPAN!r}",
        "times": period.as_time_range(),
    }
    with decoding(f"a reply of {queries.caller.name}"):
        return bool(queries.ask(_COUNT, variables)["node"]["recordCount"] == last.total())


def _fresh_calls(stored: StoredSpans, project: Project, period: Period, groups: ByGroup) -> Iterator[Span]:
    ledgers = sorted(_last_calls(span for members in groups.values() for span in members))
    in_ledgers = f"{attribute_in_filter(LEDGER)} in {ledgers!r}"
    return stored.search(project, f"{in_ledgers} and {attribute_in_filter(FRESHNESS)} == {FRESH!r}", period)


def _preview(archive: Archive, span: Span) -> Span | None:
    # One character more, to know that the text is truncated.
    length = TRUNCATED_CHARACTERS + 1
    return archive.preview(
        span, lambda name: name.startswith(IN_TABLES), ("input.value", "output.value"), length
    )
