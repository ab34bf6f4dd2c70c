"""What is said in the demo: an agent rolls out a library upgrade, one service at a time."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class ScriptedAgent(NamedTuple):
    name: str
    instructions: str
    #: For each tool's name, what it does. Every tool takes the name of a service.
    tools: dict[str, str]


class Step(NamedTuple):
    """One tool call. A `Turn` as its result is played by a sub-agent."""

    tool: str
    service: str
    result: "dict[str, Any] | Turn"


class Turn(NamedTuple):
    agent: ScriptedAgent
    question: str
    steps: Sequence[Step]
    answer: str
    #: If set, the history is replaced with this before the question is asked.
    summary: str = ""


RELEASE_AGENT = ScriptedAgent(
    "release-agent",
    "You roll out releases. Deploy only when told to, and check the metrics after every deploy.",
    {
        "inspect": "Show a service's pending release.",
        "deploy": "Deploy the pending release.",
        "metrics": "Show the last ten minutes.",
        "investigate": "Ask the log agent for a cause.",
    },
)
LOG_AGENT = ScriptedAgent(
    "log-agent",
    "You find the cause of an incident. Quote the evidence, and change nothing.",
    {"logs": "Show recent errors.", "config": "Show the settings.", "pool": "Show database connections."},
)
SUMMARY_REQUEST = "Summarise the conversation so far. Keep what is done, what is left and what we learned."

_SERVICES = (
    "catalog", "search", "reviews", "inventory", "checkout", "shipping",
    "invoices", "accounts", "notifications", "returns", "payments", "gateway",
)  # fmt: skip
_TROUBLED, _AFTER_COMPACTION = "checkout", "returns"
_QUESTIONS = ("Is {} ready?", "Next is {}. How does it look?", "What about {}?", "On to {}. Any blockers?")
_ORDERS = ("Ship it.", "Go ahead and deploy.", "Good, roll it out.")
_CHECKS = ("unit-tests", "contract-tests", "migrations-dry-run", "image-scan")
_ZONES = ("eu-west-1a", "eu-west-1b", "eu-west-1c")


def turns() -> Iterator[Turn]:
    numbers = random.Random(0)
    for index, service in enumerate(_SERVICES):
        question = _QUESTIONS[index % len(_QUESTIONS)].format(service)
        if index == 0:
            question = f"We are moving {len(_SERVICES)} services to database driver 3.2 today. {question}"
        summary = _summary(index) if service == _AFTER_COMPACTION else ""
        version = f"{numbers.randint(1, 7)}.{numbers.randint(2, 40)}"
        yield _review(service, version, question, numbers)._replace(summary=summary)
        yield _rollout(service, version, _ORDERS[index % len(_ORDERS)], numbers)
        if service == _TROUBLED:
            yield _repair(service, version, numbers)


def _review(service: str, version: str, question: str, numbers: random.Random) -> Turn:
    release = {
        "service": service,
        "pending": f"{version}.0",
        "changes": ["Upgrade the database driver from 2.9 to 3.2", "Rebuild on the current base image"],
        "checks": [
            {"name": name, "result": "passed", "seconds": numbers.randint(20, 400)} for name in _CHECKS
        ],
        "open_incidents": [],
    }
    answer = (
        f"{service} {version}.0 is ready. All {len(_CHECKS)} checks passed, no incident is open, and the "
        "only changes are the driver and the base image. Shall I deploy it?"
    )
    return Turn(RELEASE_AGENT, question, [Step("inspect", service, release)], answer)


def _rollout(service: str, version: str, order: str, numbers: random.Random) -> Turn:
    latency = numbers.randint(40, 180)
    if service != _TROUBLED:
        steps = [_deploy(service, f"{version}.0", numbers), _metrics(service, latency, 0, numbers)]
        answer = f"{service} {version}.0 is live in every zone, with no errors and p95 near {latency} ms."
        return Turn(RELEASE_AGENT, order, steps, answer)
    inquiry = _inquiry(service)
    steps = [
        _deploy(service, f"{version}.0", numbers),
        _metrics(service, 2000, 7, numbers),
        Step("investigate", service, inquiry),
    ]
    answer = f"{service} is live but failing 7% of requests. {inquiry.answer}"
    return Turn(RELEASE_AGENT, order, steps, answer)


def _inquiry(service: str) -> Turn:
    errors = [f"{service}-{pod} ERROR PoolTimeout: no connection free after 2.0 s" for pod in range(6)]
    settings = {"db.pool_size": None, "db.pool_timeout": 2.0, "workers": 32}
    steps = [
        Step("logs", service, {"lines": errors}),
        Step("pool", service, {"size": 4, "in_use": 4, "waiting": 27, "size_before_deploy": 32}),
        Step("config", service, settings),
    ]
    answer = (
        f"Driver 3.2 defaults to a pool of 4 connections, and {service} never set db.pool_size, so its "
        "32 workers time out waiting. Setting it to 32 will fix that."
    )
    return Turn(LOG_AGENT, f"Why does {service} fail since its last deploy?", steps, answer)


def _repair(service: str, version: str, numbers: random.Random) -> Turn:
    steps = [_deploy(service, f"{version}.1", numbers), _metrics(service, 95, 0, numbers)]
    answer = f"{service} {version}.1 is live. The errors have stopped, and p95 is back near 95 ms."
    return Turn(RELEASE_AGENT, "The pool size is fixed on main. Deploy again.", steps, answer)


def _deploy(service: str, version: str, numbers: random.Random) -> Step:
    zones = [{"zone": zone, "pods_ready": "2/2", "seconds": numbers.randint(15, 70)} for zone in _ZONES]
    return Step("deploy", service, {"version": version, "status": "complete", "zones": zones})


def _metrics(service: str, latency: int, error_percent: int, numbers: random.Random) -> Step:
    rate = numbers.randint(80, 900)
    zones = [
        {
            "zone": zone,
            "requests_per_second": rate + numbers.randint(-20, 20),
            "p95_ms": latency + numbers.randint(-4, 4),
            "error_percent": error_percent,
        }
        for zone in _ZONES
    ]
    return Step("metrics", service, {"minutes": 10, "zones": zones})


def _summary(done: int) -> str:
    return (
        f"Summary: we are moving services to database driver 3.2. Live and healthy: "
        f"{', '.join(_SERVICES[:done])}. Left: {', '.join(_SERVICES[done:])}. {_TROUBLED} failed at first "
        "because the driver's default pool is smaller, and needed db.pool_size set."
    )
