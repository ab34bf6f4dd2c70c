"""The metrics, as a real meter provider collects them."""

import gc

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from freshspan.sdk import metrics
from support.chat import dialogue, llm_attributes
from support.rig import Sink, wire_bytes
from support.stage import Stage


@pytest.fixture
def collect(monkeypatch):
    """Gives the value of each metric, counted from zero in this test."""
    reader = InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    monkeypatch.setattr(metrics, "get_meter", provider.get_meter)
    for name in vars(metrics.totals):
        monkeypatch.setattr(metrics.totals, name, 0)
    monkeypatch.setattr("freshspan.sdk.pipeline._live", set())
    metrics.publish.cache_clear()

    def collect():
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {
            " ".join([metric.name.removeprefix("freshspan."), *point.attributes.values()]): point.value
            for metric in scope.metrics
            for point in metric.data.data_points
        }

    yield collect
    metrics.publish.cache_clear()


def test_counts(collect):
    stage = Stage(Sink(lambda number, _: "fail" if number == 2 else "ok"))
    for turn in (1, 2, 3):
        stage.call(dialogue(turn), session="old")
    stage.now += 7200
    stage.call(dialogue(1), session="new")
    stage.tracer.start_span("cut", attributes={"gen_ai.input.messages": '[{"role": "us'}).end()
    stage.flush()
    assert {name: value for name, value in collect().items() if "bytes" not in name} == {
        "spans.bounded fresh": 2,
        "spans.bounded stale": 2,
        "spans.unread": 1,
        "requests.failed": 1,
        "ledgers.evicted": 1,
        "ledgers.held": 1,
    }


@pytest.mark.parametrize("max_request_bytes", [4_000_000, 10_000])
@pytest.mark.parametrize("padding", [0, 500])
def test_bytes_are_close_to_the_encoded_sizes(collect, max_request_bytes, padding):
    stage = Stage(max_request_bytes=max_request_bytes)
    for turn in range(20, 50):
        stage.enqueue(dialogue(turn, padding=padding), session="s")
    stage.flush()
    values = collect()
    assert values["bytes.before"] == pytest.approx(wire_bytes(stage.originals), rel=0.15)
    assert values["bytes.after"] == pytest.approx(wire_bytes(stage.sink.delivered), rel=0.15)


def test_pipelines_are_summed_and_one_that_is_gone_holds_no_ledgers(collect):
    stages = [Stage(), Stage()]
    for index in (0, 1):
        stages[index].tracer.start_span("call", attributes=llm_attributes(dialogue(1))).end()
        stages[index].flush()
    assert collect()["ledgers.held"] == 2
    stages.pop().pipeline.forget()
    gc.collect()
    assert (collect()["ledgers.held"], collect()["spans.bounded fresh"]) == (1, 2)
