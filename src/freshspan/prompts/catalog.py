"""The model calls among stored spans, restored one at a time, each with all that the model saw."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache

from msgspec import Struct
from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions.kinds import Kind
from freshspan.layout.attributes import LEDGER
from freshspan.prompts.joining.calls import Call, read_call
from freshspan.prompts.joining.counting import asks_alongside, each_once
from freshspan.prompts.joining.expiring import Expiring
from freshspan.prompts.joining.held import HeldHistories
from freshspan.prompts.joining.tree import CallSite, Tenant, Tree, resource_names
from freshspan.prompts.reading.prompt import PromptReader
from freshspan.restoring import Archive, group_of, is_history_span
from freshspan.sdk.spans import view
from freshspan.spans import Span
from freshspan.spans.ancestry import Relative, SpanKey, key_of

Load = Callable[[], Span]


class _Listed(Struct, gc=False):
    """A model call's span, without its content."""

    relative: Relative
    end_time: int
    resource: tuple[str, str]
    ledger: str | None
    load: Load
    is_wanted: bool


class _Group(Struct):
    """Spans that may need each other to be restored."""

    loads: list[Load] = []
    last_start: int = 0


def _in_memory(span: Span) -> Load:
    return lambda: span


class Catalog:
    """Takes spans in any order. With `store`, which puts a span aside, it holds none of their content."""

    def __init__(
        self, spans: Iterable[ReadableSpan | Span] = (), store: Callable[[Span], Load] = _in_memory
    ) -> None:
        self.tree, self._store = Tree(), store
        self._listed: dict[SpanKey, _Listed] = {}
        self._groups: dict[Hashable, _Group] = {}
        self._reader = PromptReader()
        # Counting, and following a held history, come back to a call that was just read.
        self.read_key = lru_cache(maxsize=2)(lambda key: self.read(self._listed[key].load()))
        # These are filled by `_sort`, in the order in which calls started.
        self._callers: dict[SpanKey, CallSite] = {}
        self._by_tenant: dict[Tenant, list[SpanKey]] = {}
        self._enclosing: dict[SpanKey, SpanKey] = {}
        self._archives = Expiring[Archive]()
        for span in spans:
            self.add(view(span))

    def add(self, span: Span, load: Load | None = None, wanted: bool = True) -> None:
        """`load` gives the span again, if the caller has put it aside already."""
        self._callers.clear()
        if name := group_of(span):
            load = load or self._store(span)
            group = self._groups.get(name) or self._groups.setdefault(name, _Group())
            group.loads.append(load)
            group.last_start = max(group.last_start, span.start_time)
        if not is_history_span(span) and (relative := self.tree.add(span)).facts.kind is Kind.CALL:
            ledger = str(span.attributes[LEDGER]) if LEDGER in span.attributes else None
            load = load or self._store(span)
            listed = _Listed(relative, span.end_time, resource_names(span.origin), ledger, load, wanted)
            self._listed.setdefault(key_of(span), listed).is_wanted |= wanted

    @property
    def wanted(self) -> list[SpanKey]:
        """The spans of the wanted calls, in the order in which they started."""
        self._sort()
        return [key for key in self._callers if self._listed[key].is_wanted]

    def read(self, span: ReadableSpan | Span) -> Call:
        """The call as its own request had it."""
        self._sort()
        span = view(span)
        if group := self._groups.get(name := group_of(span)):
            archive = self._archives.get(
                name, span.start_time, group.last_start, lambda: Archive(load() for load in group.loads)
            )
        else:
            archive = Archive()
        caller = self._callers.get(key_of(span)) or self.tree.place(span)
        call = read_call(span, archive.restore(span, notes_in_lists=False), caller, self._reader)
        call.tenant_ends = self._by_tenant.get(caller.tenant, [key_of(span)])[-1][2]
        return call

    def calls(self, wanted: Iterable[ReadableSpan | Span]) -> Iterator[Call]:
        """The calls among `wanted` that recorded a prompt, in the order in which they started."""
        self._sort()
        keys = {key_of(view(span)) for span in wanted}
        return (
            call for call in self._whole(list(filter(keys.__contains__, self._callers))) if not call.is_hidden
        )

    def model_calls(self) -> Iterator[Call]:
        """Each wanted call once, in the order in which they started, those with a hidden prompt too."""
        return self._whole(self.wanted)

    def whole(self, call: Call) -> Call:
        """The call with the history that the provider held for it, if it is a model call."""
        return self._complete(call, Expiring()) if key_of(call.span) in self._listed else call

    def before(self, call: Call) -> Iterator[Call]:
        """The tenant's calls that started earlier, as `model_calls` gives them, wanted or not."""
        keys, own = self._by_tenant[call.caller.tenant], key_of(call.span)
        return (each for each in self._whole(keys[: keys.index(own)]) if not asks_alongside(each, call))

    def _whole(self, keys: list[SpanKey]) -> Iterator[Call]:
        held = Expiring[HeldHistories]()
        return (self._complete(call, held) for call in each_once(keys, self._enclosing, self.read_key))

    def _complete(self, call: Call, held: Expiring[HeldHistories]) -> Call:
        if call.is_hidden or not call.prompt.adds_to_held:
            return call
        keys = self._by_tenant[call.caller.tenant]
        histories = held.get(
            call.caller.tenant,
            call.span.start_time,
            call.tenant_ends,
            lambda: HeldHistories(each_once(keys, self._enclosing, self.read_key), self.read_key),
        )
        return histories.complete(call)

    def _sort(self) -> None:
        if self._callers:
            return
        self._by_tenant, self._archives = {}, Expiring[Archive]()
        self.read_key.cache_clear()
        #: For traces and ledgers, the first trace that they are connected with.
        first_traces: dict[object, int] = {}
        for key, listed in sorted(self._listed.items(), key=lambda p: (p[0][2], p[1].end_time, p[0])):
            caller = self.tree.caller(listed.relative, listed.resource)
            if trace_id := caller.tenant.trace_id:
                # Whoever gave two traces one ledger has seen the ancestors that are absent here.
                trace_id = first_traces.setdefault(trace_id, first_traces.get(listed.ledger, trace_id))
                first_traces.setdefault(listed.ledger or trace_id, trace_id)
                caller = caller._replace(tenant=caller.tenant._replace(trace_id=trace_id))
            self._callers[key] = caller
            self._by_tenant.setdefault(caller.tenant, []).append(key)
            if outer := self._enclosing_call(listed):
                self._enclosing[key] = outer

    def _enclosing_call(self, inner: _Listed) -> SpanKey | None:
        """The call that this one is inside, with no tool or agent between them."""
        above = (each for each in self.tree.ancestors(inner.relative) if each.facts.kind is not Kind.OTHER)
        if not (nearest := next(above, None)) or not (outer := self._listed.get(key_of(nearest))):
            return None
        # A context that leaks makes each call the child of the last, which has ended by then.
        start = inner.relative.start_time
        is_first = (nearest.start_time, -outer.end_time) < (start, -inner.end_time)
        return key_of(nearest) if is_first and start < outer.end_time else None
