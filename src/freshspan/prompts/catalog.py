"""The model calls among stored spans, restored one at a time, each with all that the model saw."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache

from msgspec import Struct
from opentelemetry.sdk.trace import ReadableSpan

from freshspan.conventions.kinds import Kind
from freshspan.layout.attributes import LEDGER
from freshspan.layout.recognising import kind_of_span
from freshspan.prompts.joining.calls import Call, read_call
from freshspan.prompts.joining.counting import asks_alongside, each_once
from freshspan.prompts.joining.expiring import Expiring
from freshspan.prompts.joining.held import HeldHistories
from freshspan.prompts.joining.increments import Increments, may_be_increment
from freshspan.prompts.joining.tree import CallSite, Tenant, Tree, resource_names
from freshspan.prompts.reading.prompt import PromptReader
from freshspan.restoring import Archive, group_of, holders_of, is_history_span
from freshspan.sdk.spans import view
from freshspan.spans import Span
from freshspan.spans.ancestry import Relative, SpanKey, key_of

Load = Callable[[], Span]
#: A trace id and a span id.
_Ids = tuple[int, int]
_Joiner = HeldHistories | Increments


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
    #: The spans of other groups that carry instructions and tools for these.
    holders: set[_Ids] = set()


def needs_earlier_calls(call: Call) -> bool:
    """Whether `Catalog.whole` may have messages to add to this call, or reason to flag it."""
    return not call.is_hidden and (call.prompt.adds_to_held or may_be_increment(call))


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
        #: Any span of a group may be a holder for another.
        self._by_ids: dict[_Ids, list[Load]] = {}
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
            group.holders.update(holders_of(span))
            self._by_ids.setdefault((span.trace_id, span.span_id), []).append(load)
            group.last_start = max(group.last_start, span.start_time)
        if is_history_span(span):
            return
        relative = self.tree.add(span)
        if relative.facts.kind is Kind.CALL or kind_of_span(span) is Kind.CALL:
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
                name, span.start_time, group.last_start, lambda: self._archive_of(group)
            )
        else:
            archive = Archive()
        caller = self._callers.get(key_of(span)) or self.tree.place(span)
        call = read_call(span, archive.restore(span, notes_in_lists=False), caller, self._reader)
        if call.restored.missing:
            call.with_notes = read_call(span, archive.restore(span), caller, self._reader)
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
        """The call with the history that its own span does not record, if it is a model call."""
        return self._complete(call, Expiring()) if key_of(call.span) in self._listed else call

    def before(self, call: Call) -> Iterator[Call]:
        """The tenant's calls that started earlier, as `model_calls` gives them, wanted or not."""
        keys, own = self._by_tenant[call.caller.tenant], key_of(call.span)
        return (each for each in self._whole(keys[: keys.index(own)]) if not asks_alongside(each, call))

    def _archive_of(self, group: _Group) -> Archive:
        holders = [load for ids in sorted(group.holders) for load in self._by_ids.get(ids, ())]
        return Archive(load() for load in (*group.loads, *holders))

    def _whole(self, keys: list[SpanKey]) -> Iterator[Call]:
        joiners = Expiring[_Joiner]()
        return (self._complete(call, joiners) for call in each_once(keys, self._enclosing, self.read_key))

    def _complete(self, call: Call, joiners: Expiring[_Joiner]) -> Call:
        if not needs_earlier_calls(call):
            return call
        joiner = HeldHistories if call.prompt.adds_to_held else Increments
        tenant = call.caller.tenant

        def begin() -> _Joiner:
            return joiner(each_once(self._by_tenant[tenant], self._enclosing, self.read_key), self.read_key)

        return joiners.get((tenant, joiner), call.span.start_time, call.tenant_ends, begin).complete(call)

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
        outer = self._call_above(inner.relative)
        if not outer:
            return None
        if inner.relative.facts.kind is not Kind.CALL and outer.relative.facts.kind is Kind.CALL:
            # It only repeats the request, as an HTTP client's span may. It can have the very same times.
            return key_of(outer.relative) if inner.relative.start_time <= outer.end_time else None
        # A context that leaks makes each call the child of the last, which has ended by then.
        start = inner.relative.start_time
        is_first = (outer.relative.start_time, -outer.end_time) < (start, -inner.end_time)
        return key_of(outer.relative) if is_first and start < outer.end_time else None

    def _call_above(self, span: Relative) -> _Listed | None:
        is_past_agent = False
        for ancestor in self.tree.ancestors(span):
            kind, listed = ancestor.facts.kind, self._listed.get(key_of(ancestor))
            if kind is Kind.TOOL:
                break
            if listed:
                # A span that is known only by its conversation may be an application's, around its agent.
                return listed if kind is not Kind.CALL or not is_past_agent else None
            is_past_agent = is_past_agent or kind is Kind.AGENT
        return None
