"""Catalogue a command's spans, with their content on disk, so that memory does not grow with it."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from freshspan.cli.inputs import Inputs
from freshspan.conventions.kinds import facts_of
from freshspan.prompts.catalog import Catalog
from freshspan.prompts.reading.prompt import is_model_call
from freshspan.prompts.values import unquoted
from freshspan.report.spool import open_spool
from freshspan.spans import Span

#: The index is many small objects that all stay alive. Searching them for cycles again and again would take
#: a fifth of the time, so the collector looks at each only once.
_GC_THRESHOLDS = (10_000, 10**9)


@contextmanager
def open_catalog() -> Iterator[Catalog]:
    thresholds = gc.get_threshold()
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        with open_spool() as spool:
            # A prompt is read from the view alone, so the original message need not be written.
            yield Catalog(store=lambda span: partial(spool.span, spool.keep(replace(span, original=None))))
    finally:
        gc.set_threshold(*thresholds)


def add_surroundings(catalog: Catalog, inputs: Inputs, spans: Sequence[Span]) -> None:
    """Add the earlier calls of these spans' conversations, which a selection leaves out."""
    sessions = {catalog.tree.place(span).tenant.session for span in spans}
    for span in inputs.around(spans):
        session = facts_of(span.name, span.attributes).session
        if session is None or unquoted(str(session)) in sessions or not is_model_call(span):
            catalog.add(span, wanted=False)
