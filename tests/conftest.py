import logging
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OTEL_", "FRESHSPAN_", "OPENINFERENCE_", "PHOENIX_", "LANGSMITH_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_swallowed_faults(request, caplog):
    """freshspan survives its own faults by logging an error. In a test, that is a failure."""
    yield
    faults = [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name == "freshspan" and record.levelno >= logging.ERROR
    ]
    assert bool(faults) == bool(request.node.get_closest_marker("swallows_a_fault")), faults
