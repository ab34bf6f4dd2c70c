"""`instrument` and `uninstrument`.

The SDK keeps no list of providers, so none can be looked up. Instead, the stock processors of a provider
get a bounding exporter when its next span starts, whenever they were made.
"""

import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, cast

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    SimpleSpanProcessor,
    SpanExporter,
    SpanExportResult,
)
from wrapt import ObjectProxy

from freshspan.engine import langfuse
from freshspan.engine.options import OptionArguments, Options
from freshspan.engine.problems import Problems
from freshspan.sdk import listener, private
from freshspan.sdk.destination import sends_to_langfuse
from freshspan.sdk.exporter import FreshnessSpanExporter, described
from freshspan.sdk.pipeline import Pipeline
from freshspan.sdk.trust import delivers_what_it_is_given, deserves_a_warning

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Re-entrant, because attaching may log, and a log handler may start a span.
_lock = threading.RLock()
_switch: "_Switch | None" = None


def instrument(
    tracer_provider: trace.TracerProvider | None = None, **options: "Unpack[OptionArguments]"
) -> None:
    """Bound the SDK's Batch and Simple pipelines, whether they are made before this call or after it.

    Only exporters known to deliver what they are given are bounded: OpenTelemetry's own and Phoenix's.
    Any other is left alone, with one warning. A pipeline that already has freshspan keeps its options.

    Args:
        tracer_provider: The one provider to bound. By default, every provider of the process.
        options: Those of `FreshnessSpanProcessor`. A later call overrides only the ones it names.
    """
    global _switch
    if isinstance(tracer_provider, trace.ProxyTracerProvider):
        # It stands for a global provider that is yet to be made.
        tracer_provider = None
    if not isinstance(tracer_provider, trace.TracerProvider | None):
        raise TypeError(f"pass a TracerProvider or nothing, not {described(tracer_provider)}")
    with _lock:
        # Options depend on each other, so these are checked together with those of earlier calls.
        for merged in _switch.options_reached_by(tracer_provider, options) if _switch else [options]:
            Options.resolve(merged)
        _switch = _switch or _Switch()
        _switch.cover(tracer_provider, options)


def uninstrument() -> None:
    """Undo `instrument`, and nothing that anyone else has wrapped. Queued spans are still exported."""
    global _switch
    with _lock:
        if _switch:
            _switch.turn_off()
        _switch = None


def named_provider() -> trace.TracerProvider | None:
    """The provider that was last passed to `instrument`."""
    switch = _switch
    return switch.named() if switch and switch.named else None


class _StandIn(ObjectProxy):  # type: ignore[type-arg]
    """Bounds spans, and in all else is the exporter that it replaces: `phoenix.otel` inspects that."""

    _self_bounding: FreshnessSpanExporter | None = None

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return (self._self_bounding or self.__wrapped__).export(spans)

    def shutdown(self, timeout_millis: float | None = None) -> None:
        if bounding := self._self_bounding:
            bounding.shutdown(timeout_millis)
        else:
            self.__wrapped__.shutdown()


class _Switch:
    """All that lasts from `instrument` to `uninstrument`."""

    def __init__(self) -> None:
        self.named: weakref.ref[TracerProvider] | None = None
        self._problems = Problems()
        #: The options for every provider, and those for single ones, by their root processor.
        self._for_all: Mapping[str, Any] | None = None
        self._for_one = weakref.WeakKeyDictionary[SpanProcessor, Mapping[str, Any]]()
        #: The exporter that was put into each processor, and the options that it was given.
        self._attached = weakref.WeakKeyDictionary[
            private.StockProcessor, tuple[_StandIn, Mapping[str, Any]]
        ]()
        self._wrappers = {stock: _wrap_on_start(stock) for stock in (BatchSpanProcessor, SimpleSpanProcessor)}
        listener.install()

    def options_reached_by(
        self, provider: trace.TracerProvider | None, options: Mapping[str, Any]
    ) -> list[Mapping[str, Any]]:
        """Each set of options that `cover` would change, as it would then be."""
        for_all = self._for_all or {}
        if provider is None:
            return [{**for_all, **options, **own} for own in ({}, *self._for_one.values())]
        root = private.root_processor(provider) if isinstance(provider, TracerProvider) else None
        own = self._for_one.get(root, {}) if root else {}
        return [{**for_all, **own, **options}]

    def cover(self, provider: trace.TracerProvider | None, options: Mapping[str, Any]) -> None:
        if provider is None:
            self._for_all = {**(self._for_all or {}), **options}
            provider = trace.get_tracer_provider()
        elif isinstance(provider, TracerProvider):
            self.named = weakref.ref(provider)
            root = private.root_processor(provider)
            self._for_one[root] = {**self._for_one.get(root, {}), **options}
        elif not isinstance(provider, trace.NoOpTracerProvider):
            self._problems.warn(
                f"{type(provider).__name__} is not the SDK's TracerProvider, so it is not bounded. "
                "Call instrument() with no provider, to reach any SDK pipeline inside it"
            )
        listener.set_instrumenter(self._pipelines_of)
        if isinstance(provider, TracerProvider):
            # Not needed before the first span, but a warning is of most use now.
            listener.listener_of(private.root_processor(provider))

    def turn_off(self) -> None:
        listener.set_instrumenter(None)
        for processor, (stand_in, _) in list(self._attached.items()):
            # Where someone has since wrapped the stand-in, it stays and passes spans through.
            stand_in._self_bounding = None
            if private.exporter_of(processor) is stand_in:  # type: ignore[comparison-overlap]
                private.replace_exporter(processor, stand_in.__wrapped__)
        for stock, wrapper in self._wrappers.items():
            # Under someone else's wrapper ours has to stay, and bounds nothing.
            if vars(stock)["on_start"] is wrapper:
                stock.on_start = wrapper.__wrapped__  # type: ignore[method-assign]

    def _pipelines_of(self, root: SpanProcessor, parts: list[object]) -> list[Pipeline]:
        """Bound a covered provider's stock processors. Return all pipelines that are to follow its spans."""
        with _lock:
            if _switch is not self or (self._for_all is None and root not in self._for_one):
                return []
            options = {**(self._for_all or {}), **self._for_one.get(root, {})}
            made = [self._attach(part, options) for part in parts if isinstance(part, private.StockProcessor)]
        # The user's own bounding exporters follow spans too, and so learn of agents.
        own = [part for part in parts if isinstance(part, Pipeline)]
        return own + [bounding._pipeline for bounding in made if bounding]

    def _attach(
        self, processor: private.StockProcessor, options: Mapping[str, Any]
    ) -> FreshnessSpanExporter | None:
        stand_in, given = self._attached.get(processor, (None, None))
        if stand_in is None:
            exporter = private.exporter_of(processor)
            if not self._may_bound(processor, exporter, options):
                return None
            stand_in = _StandIn(exporter)
        if given != options:
            # Made first, so that a fault leaves the processor as it was.
            stand_in._self_bounding = FreshnessSpanExporter(stand_in.__wrapped__, **options)
            if given is None:
                private.replace_exporter(processor, cast(SpanExporter, stand_in))
            self._attached[processor] = stand_in, options
        return stand_in._self_bounding

    def _may_bound(
        self, processor: private.StockProcessor, exporter: SpanExporter, options: Mapping[str, Any]
    ) -> bool:
        """If not, it logs why."""
        is_trusted = delivers_what_it_is_given(exporter)
        if not is_trusted and not deserves_a_warning(exporter):
            return False
        if sends_to_langfuse(processor) and langfuse.would_lose_history(Options.resolve(options)):
            self._problems.warn(langfuse.WARNING)
            return False
        if not is_trusted:
            self._problems.warn(
                f"spans sent through {type(exporter).__module__}.{type(exporter).__name__} are not "
                "bounded, because it may drop or rewrite spans that later ones would refer to. To bound "
                "them, put FreshnessSpanExporter(...) around the exporter that does the sending, behind "
                "any such layer"
            )
        return is_trusted


def _wrap_on_start(stock: Any) -> Any:
    """For a processor that its provider does not refer to, such as one that a router makes on demand."""
    sdk_on_start = stock.on_start

    @wraps(sdk_on_start)
    def on_start(processor: SpanProcessor, span: Any, parent_context: Any = None) -> None:
        listener.adopt(span, processor)
        sdk_on_start(processor, span, parent_context)

    stock.on_start = on_start
    return on_start
