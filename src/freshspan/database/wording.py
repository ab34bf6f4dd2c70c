"""What a command did to a database, as a person reads it."""

from collections.abc import Iterator

from freshspan.database.address import DatabaseAddress, PostgresAddress
from freshspan.database.job import InPlaceSummary, SkipReason
from freshspan.prompts.wording import counted, saving, size

_REASONS = {
    SkipReason.ACTIVE: "active in the last hour",
    SkipReason.CHANGED_MEANWHILE: "changed or locked by another process meanwhile; run the command again",
    SkipReason.UNREADABLE: "deleted meanwhile, or with ids or JSON that cannot be read",
    SkipReason.ALREADY_BOUNDED: "already bounded",
    SkipReason.NO_GAIN: "would not get smaller",
    SkipReason.NOT_EXACT: "would not restore to exactly what is stored",
    SkipReason.INCOMPLETE: "incomplete; --partial writes what there is, with notes in the gaps",
    SkipReason.RELIED_ON: "holding instructions or tools that a conversation which stays bounded relies on",
}


def lines(
    summary: InPlaceSummary, address: DatabaseAddress, action: str, *, dry_run: bool, is_finished: bool
) -> Iterator[str]:
    """`action` is "bound" or "restore"."""
    is_bounding = action == "bound"
    done = "Bounded" if is_bounding else "Restored"
    verb = f"Would {action}" if dry_run else done
    changed = f"{counted(summary.spans, 'span')} in {counted(summary.conversations, 'conversation')}"
    if summary.spans:
        before, after = summary.bytes_before, summary.bytes_after
        ratio = f", {saving(before, after)}" if is_bounding else ""
        yield f"{verb} {changed}: {size(before)} to {size(after)} as JSON{ratio}."
    else:
        yield f"{verb} no spans."
    if summary.removed_history_spans:
        history_spans = counted(summary.removed_history_spans, "freshspan.history span")
        yield f"{'Would remove' if dry_run else 'Removed'} {history_spans}."
    if summary.partial_spans:
        yield f"Incomplete, and flagged with freshspan.missing: {counted(summary.partial_spans, 'span')}."
    yield from _skipped(summary)

    if dry_run:
        yield "This was a dry run: nothing was written."
    elif not is_finished:
        yield "It stopped early. No conversation is half changed, and running it again finishes the job."
    elif summary.spans and is_bounding:
        is_postgres = isinstance(address, PostgresAddress)
        when = "Phoenix must wait while this runs" if is_postgres else "before starting Phoenix"
        yield f"To give the space back to the disk ({when}): {address.vacuum_command}"


def _skipped(summary: InPlaceSummary) -> Iterator[str]:
    for reason, words in _REASONS.items():
        if not summary.skipped_spans[reason]:
            continue
        skipped = counted(summary.skipped_spans[reason], "span")
        if conversations := summary.skipped_conversations[reason]:
            skipped = f"{counted(conversations, 'conversation')} ({skipped})"
        yield f"Skipped {skipped}: {words}."
        if reason is SkipReason.INCOMPLETE:
            yield from (f"  {line}" for line in summary.incomplete)
