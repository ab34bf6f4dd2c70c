"""Fill a spool with what a replay needs to know beforehand: each span's time, its ancestors and its marks."""

from collections.abc import Sequence

from freshspan.database.job import InPlaceJob, SkipReason
from freshspan.database.reading import IDS_A_QUERY, batches
from freshspan.report.spool import Spool
from freshspan.sources.errors import SourceError


def spool_outlines(job: InPlaceJob, trace_rowids: Sequence[int], spool: Spool) -> dict[int, int]:
    """Returns the row id of each selected span, by its number in the spool.

    Content is read only for parents and for spans with marks. The others pass nothing on.
    """
    selected = {}
    for batch in batches(trace_rowids, IDS_A_QUERY):
        headings = job.reader.headings_in(batch)
        parents = {heading.parent_id for heading, _ in headings}
        telling = [each.rowid for each, may_have_mark in headings if may_have_mark or each.span_id in parents]
        rows, telling_rowids = job.reader.rows(telling), set(telling)
        for heading, _ in headings:
            row = next(rows) if heading.rowid in telling_rowids else None
            try:
                outline = row.outline() if row else heading.outline()
            except SourceError:
                job.summary.skipped_spans[SkipReason.UNREADABLE] += 1
                continue
            number = spool.add(outline)
            if job.scope.times.admits(outline):
                selected[number] = heading.rowid
    return selected
