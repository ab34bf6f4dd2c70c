"""Options that depend on each other, or on who gave them."""

import pytest
from opentelemetry.sdk.trace import TracerProvider

import freshspan
from freshspan import FreshnessSpanExporter
from support.rig import Sink


def options_of(exporter, **options):
    return FreshnessSpanExporter(exporter, **options)._pipeline.options


def test_only_the_unset_request_size_may_grow(monkeypatch):
    assert options_of(Sink()).requests_may_grow
    assert options_of(FreshnessSpanExporter(Sink()), window="delta").requests_may_grow
    assert not options_of(Sink(), max_request_bytes=4_000_000).requests_may_grow
    assert not options_of(FreshnessSpanExporter(Sink(), max_request_bytes=4_000_000)).requests_may_grow
    monkeypatch.setenv("FRESHSPAN_MAX_REQUEST_BYTES", "4000000")
    assert not options_of(Sink()).requests_may_grow


@pytest.mark.parametrize("window", ["turn", "lossy", "full"])
def test_sharing_across_sessions_as_an_argument_needs_delta(window):
    with pytest.raises(ValueError, match=f"needs the window 'delta', and the window is '{window}'"):
        options_of(Sink(), share_within="service", window=window)


def test_sharing_across_sessions_as_a_variable_is_ignored_without_delta(monkeypatch, caplog):
    monkeypatch.setenv("FRESHSPAN_SHARE_WITHIN", "service")
    assert options_of(Sink(), window="delta").shares_across_sessions
    assert not caplog.messages
    assert options_of(Sink()).share_within == "session"
    assert "needs the window 'delta'" in caplog.text


def test_the_window_may_come_from_an_inner_exporter_or_a_variable(monkeypatch):
    inner = FreshnessSpanExporter(Sink(), window="delta")
    assert options_of(inner, share_within="service").shares_across_sessions
    monkeypatch.setenv("FRESHSPAN_WINDOW", "delta")
    assert options_of(Sink(), share_within="service").shares_across_sessions


def test_instrument_checks_its_options_together_with_those_of_earlier_calls():
    provider = TracerProvider(shutdown_on_exit=False)
    try:
        freshspan.instrument(window="delta")
        freshspan.instrument(provider, share_within="service")
        for arguments in ((), (provider,)):
            with pytest.raises(ValueError, match="needs the window 'delta'"):
                freshspan.instrument(*arguments, window="turn")
    finally:
        freshspan.uninstrument()
