"""What a codec gives the core, and what it writes into."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from freshspan.conventions.lists import ListKind
from freshspan.layout import Address, ListLayout
from freshspan.layout.outline import Outline
from freshspan.spans import Event

#: Gives the outlines that recent calls had at an address, the likeliest predecessor first.
Recall = Callable[[Address], Sequence[Outline]]


def recall_nothing(address: Address) -> Sequence[Outline]:
    return ()


class SpanBuilder(Struct):
    """The attributes and events of a span that is being built."""

    attributes: dict[str, Any] = {}
    events: Sequence[Event] = ()
    #: For each attribute, the stretches of its text to replace. They wait, so that offsets stay valid.
    splices: dict[str, list[tuple[int, int, str]]] = {}

    def spliced(self) -> dict[str, Any]:
        """Apply the splices, and return the attributes."""
        while self.splices:
            attribute, splices = self.splices.popitem()
            text, done = self.attributes[attribute], 0
            pieces: list[str] = []
            for start, end, replacement in sorted(splices):
                pieces += (text[done:start], replacement)
                done = end
            self.attributes[attribute] = "".join([*pieces, text[done:]])
        return self.attributes


@dataclass(slots=True, eq=False)
class SpanList(ABC):
    """One list on one span. Its items mean something only to the codec that found it."""

    address: Address
    kind: ListKind
    outline: Outline

    def __len__(self) -> int:
        return len(self.outline.keys)

    @abstractmethod
    def item(self, position: int) -> Any:
        """The item in a form that `write` takes, on this span or on another."""

    @abstractmethod
    def value(self, position: int) -> Any:
        """The item as plain data, for reading."""

    @abstractmethod
    def write(self, body: SpanBuilder, items: Sequence[Any], original: ListLayout | None = None) -> None:
        """Put `items` in this list's place: just as they stood in `original` if given, else densely."""

    def keep(self, body: SpanBuilder, runs: Sequence[range]) -> None:
        """Write the list with only the items in these ascending runs of positions, densely."""
        self.write(body, [self.item(position) for run in runs for position in run])

    def leave(self, body: SpanBuilder) -> None:  # noqa: B027
        """Write the list as it came. Only a codec that takes its list out of the body has work to do."""

    def keep_alone(self, body: SpanBuilder, positions: Sequence[int]) -> None:
        """As `keep`, into an empty body: the same attribute and path, with nothing around them."""
        self.write(body, [self.item(position) for position in positions])

    def describe(self, entry: ListLayout) -> None:  # noqa: B027
        """Note in `entry` what `keep` loses besides the items."""
