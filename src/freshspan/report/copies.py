"""Find text that piles up as copies within a prompt."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from itertools import chain
from operator import attrgetter

from freshspan.prompts.model import Media, Message, Text, ToolResult, once_per_message
from freshspan.prompts.wording import excerpt
from freshspan.spans.sizes import utf8_size

# The least bytes of a repeat that counts. Below them people and models repeat themselves in earnest
# ("yes", "Sure, one moment."), and so do tools ("ok", "No matches found").
_LEAST_ADDED, _LEAST_TYPED, _LEAST_ANSWERED = 16, 100, 200
#: Beyond this many different texts, the smaller half is forgotten. Totals stay exact.
_MAX_TEXTS = 20_000

#: A role and a text.
_Piece = tuple[str, str]


@dataclass(slots=True)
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


class Copies:
    def __init__(self) -> None:
        self._by_text: dict[int, Copy] = {}
        self.calls = self.resent_bytes = 0

    def add(self, messages: Sequence[Message], span_id: str) -> None:
        repeats = [(piece, count) for piece, count in Counter(_pieces(messages)).items() if count > 1]
        self.calls += bool(repeats)
        for (role, text), count in repeats:
            key = hash((role, text))
            if key not in self._by_text:
                self._by_text[key] = Copy(role, excerpt(text), utf8_size(text))
            copy = self._by_text[key]
            if count > copy.most_copies:
                copy.most_copies, copy.span_id = count, span_id
            copy.calls += 1
            copy.resent_bytes += (count - 1) * copy.bytes_each
            self.resent_bytes += (count - 1) * copy.bytes_each
        if len(self._by_text) > _MAX_TEXTS:
            self._by_text = dict(
                nlargest(_MAX_TEXTS // 2, self._by_text.items(), lambda p: p[1].resent_bytes)
            )

    def largest(self, count: int) -> list[Copy]:
        return nlargest(count, self._by_text.values(), attrgetter("resent_bytes", "excerpt"))


def _pieces(messages: Sequence[Message]) -> Iterator[_Piece]:
    """Each part that would be waste if repeated. Loops also add reminders as parts."""
    roles = ["assistant", *map(attrgetter("role"), messages), "assistant"]
    # A user who speaks alone between two replies is probably a person. A loop adds to what is there.
    return chain.from_iterable(
        pieces[before != "user" and before != "tool" and after != "user"]
        for before, pieces, after in zip(roles, map(_pieces_of, messages), roles[2:], strict=False)
    )


@once_per_message
def _pieces_of(message: Message) -> tuple[list[_Piece], list[_Piece]]:
    """Its pieces where it stands beside another user message or a result, and where it stands alone."""
    role = "user" if message.role == "tool" else message.role
    pieces = []
    for part in message.parts:
        if isinstance(part, Text):
            if utf8_size(part.text) >= (_LEAST_ANSWERED if role == "assistant" else _LEAST_ADDED):
                pieces.append((role, part.text))
        elif isinstance(part, ToolResult) and utf8_size(part.text) >= _LEAST_ANSWERED:
            pieces.append(("tool", part.text))
        elif isinstance(part, Media) and part.url.startswith("data:") and len(part.url) >= _LEAST_ANSWERED:
            pieces.append((role, part.url))
    if message.role == "user" and len(message.parts) == 1:
        return pieces, [piece for piece in pieces if utf8_size(piece[1]) >= _LEAST_TYPED]
    return pieces, pieces
