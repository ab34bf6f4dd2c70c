"""What a report holds. These names are the members of `freshspan report --json`, so keep them stable."""

from dataclasses import dataclass, field
from typing import Literal

Change = Literal["changed", "removed", "inserted"]
#: How much smaller the spans must get for freshspan, or another window, to be worth the trouble.
WORTHWHILE = 1.25


@dataclass
class SetUpStep:
    #: The window `delta`, a session id on every span, or `share_within="service"`.
    change: Literal["delta", "sessions", "sharing"]
    #: With this change and those before it.
    bytes: int


@dataclass
class Best:
    """The set-up that saved most, of those that were tried. Every prompt can be restored under it."""

    #: Through the proxy, in front of a backend that it reads back from.
    bytes: int
    #: Through the processor, when each span goes in a request of its own.
    bytes_with_catch_ups: int
    command: str
    share_within: str
    steps: list[SetUpStep]


@dataclass
class Stock:
    """What bounding would do. Sizes are of all the spans, and counts of those that are not yet bounded."""

    #: Bytes under each window, as `bound` would write them.
    windows: dict[str, int] = field(default_factory=dict)
    calls_with_history: int = 0
    calls_without_session: int = 0
    #: Calls with no session that would be exported whole although earlier replies are in their prompt.
    restarts_without_session: int = 0
    fresh_calls: int = 0
    #: Live bytes under `turn` if each conversation had a session id. None if that could change nothing.
    live_with_sessions: int | None = None


@dataclass
class Bounded:
    """What bounding did."""

    #: Of all the spans once restored. A lower bound unless every one can be.
    original_bytes: int = 0
    spans: int = 0
    fresh: int = 0
    restorable: int = 0
    #: Of the rest, those of the `lossy` window.
    lossy: int = 0
    #: Why the first few of the others cannot be restored.
    incomplete: list[str] = field(default_factory=list)

    @property
    def is_whole(self) -> bool:
        return self.restorable == self.spans


@dataclass
class Attribute:
    name: str
    #: Which spans it is on.
    on: str
    bytes: int


@dataclass
class SpanName:
    name: str
    largest_attribute: str
    bytes: int


@dataclass
class Copy:
    """One text, summed over every prompt that holds it more than once."""

    role: str
    excerpt: str
    bytes_each: int
    #: The most copies in one prompt, and that prompt's span.
    most_copies: int = 0
    span_id: str = ""
    calls: int = 0
    #: Of every copy but one in each prompt.
    resent_bytes: int = 0


@dataclass
class Break:
    span_id: str
    previous_span_id: str
    #: Of the first message that differs, from 1. None for tools, and instructions outside the history.
    message: int | None
    before: str
    after: str
    #: Of the messages from there on that the previous call had sent too.
    resent_bytes: int


@dataclass
class Cause:
    """The breaks at which the same kind of thing happened."""

    #: The role of the first message that differs, or "tools".
    role: str
    change: Change
    calls: int = 0
    resent_bytes: int = 0
    #: Summed over those of the calls whose spans give them.
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    #: The costliest.
    examples: list[Break] = field(default_factory=list)


@dataclass
class Waste:
    """Bytes here are those of messages, not of OTLP. Tokens are None unless spans give them."""

    calls: int = 0
    #: Calls that were not looked at, because part of their prompt is missing.
    skipped_calls: int = 0
    prompt_bytes: int = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    calls_with_copies: int = 0
    copied_bytes: int = 0
    copies: list[Copy] = field(default_factory=list)
    cache_breaks: list[Cause] = field(default_factory=list)
    end_changes: list[Cause] = field(default_factory=list)


@dataclass
class Advice:
    code: str
    text: str


@dataclass
class Report:
    unit: str = "OTLP protobuf bytes, uncompressed"
    spans: int = 0
    model_calls: int = 0
    #: Those of them that hold no prompt.
    hidden_calls: int = 0
    #: If no model call has a prompt: the other spans that do, such as those of chains.
    other_prompts: int = 0
    #: GenAI events among the log records of the input, which are in no other figure.
    genai_log_records: int = 0
    #: Further copies of a span, which are in no other figure.
    duplicates: int = 0
    bytes: int = 0
    #: What Phoenix has derived from `gen_ai.*` attributes. It was not sent, and is in no other figure.
    derived_bytes: int = 0
    #: Spans that lost attributes or events to the SDK's limit.
    cut_spans: int = 0
    best: Best | None = None
    stock: Stock | None = None
    bounded: Bounded | None = None
    #: Bytes under each window with catch-ups, when each span goes in a request of its own.
    live_windows: dict[str, int] = field(default_factory=dict)
    #: How many spans were played for "turn" and what remains, and for the "others" of the forecasts.
    sampled_spans: dict[str, int] = field(default_factory=dict)
    #: What remains under the `turn` window, or on the span as it is if that is already bounded.
    largest_attributes: list[Attribute] = field(default_factory=list)
    largest_spans: list[SpanName] = field(default_factory=list)
    #: How many times zstd shrinks the long values that remain. None if there are none.
    compression: float | None = None
    #: Of what remains, the instructions and tools on stale calls.
    instruction_and_tool_bytes: int = 0
    waste: Waste = field(default_factory=Waste)
    advice: list[Advice] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def is_best_worthwhile(self) -> bool:
        return self.best is not None and self.best.bytes * WORTHWHILE <= self.bytes

    @property
    def remaining_bytes(self) -> int:
        return self.stock.windows["turn"] if self.stock else self.bytes
