"""What prompts waste: totals, text that piles up as copies within a prompt, and cache breaks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import nlargest
from operator import attrgetter

from freshspan.prompts.joining.calls import Call
from freshspan.prompts.joining.threads import Thread
from freshspan.prompts.model import Media, Message, Text, ToolResult, once_per_message
from freshspan.prompts.wording import excerpt
from freshspan.report.breaks import Breaks, add_tokens
from freshspan.report.findings import Copy, Waste
from freshspan.spans.sizes import utf8_size

# The least bytes of a repeat that counts. Below them people and models repeat themselves in earnest
# ("yes", "Sure, one moment."), and so do tools ("ok", "No matches found").
_LEAST_ADDED, _LEAST_TYPED, _LEAST_ANSWERED = 16, 100, 200
#: Beyond this many different texts, the smaller half is forgotten. Totals stay exact.
_MAX_TEXTS = 20_000
_LISTED = 10

#: A role and a text.
_Piece = tuple[str, str]


class WasteFinder:
    """Takes whole calls, in the order in which they started."""

    def __init__(self, waste: Waste) -> None:
        self._waste, self._breaks = waste, Breaks()
        self._copies: dict[int, Copy] = {}

    def add(self, call: Call, thread: Thread, latest_mark: float) -> None:
        """A call is compared with those of its thread since `latest_mark`, the time of a compaction."""
        waste, prompt = self._waste, call.prompt
        messages = [*prompt.instructions, *prompt.messages]
        waste.calls += 1
        waste.prompt_bytes += sum(map(attrgetter("size"), [*messages, *prompt.tools]))
        waste.prompt_tokens = add_tokens(waste.prompt_tokens, prompt.tokens.prompt)
        waste.cached_tokens = add_tokens(waste.cached_tokens, prompt.tokens.cache_read)
        self._count_copies(messages, call.span_id)
        if not call.held:
            self._breaks.add(call, thread, latest_mark)

    def finish(self) -> None:
        self._waste.copies = nlargest(_LISTED, self._copies.values(), attrgetter("resent_bytes", "excerpt"))
        self._waste.cache_breaks = self._breaks.causes(at_end=False)
        self._waste.end_changes = self._breaks.causes(at_end=True)

    def _count_copies(self, messages: Sequence[Message], span_id: str) -> None:
        repeats = [(piece, count) for piece, count in Counter(_pieces(messages)).items() if count > 1]
        self._waste.calls_with_copies += bool(repeats)
        for (role, text), count in repeats:
            key = hash((role, text))
            if key not in self._copies:
                self._copies[key] = Copy(role, excerpt(text), utf8_size(text))
            copy = self._copies[key]
            if count > copy.most_copies:
                copy.most_copies, copy.span_id = count, span_id
            copy.calls += 1
            copy.resent_bytes += (count - 1) * copy.bytes_each
            self._waste.copied_bytes += (count - 1) * copy.bytes_each
        if len(self._copies) > _MAX_TEXTS:
            self._copies = dict(nlargest(_MAX_TEXTS // 2, self._copies.items(), lambda p: p[1].resent_bytes))


def _pieces(messages: Sequence[Message]) -> Iterator[_Piece]:
    """Each part that would be waste if repeated. Loops also add reminders as parts."""
    roles = ["assistant", *map(attrgetter("role"), messages), "assistant"]
    for before, message, after in zip(roles, messages, roles[2:], strict=False):
        beside_others, alone = _pieces_of(message)
        # A user who speaks alone between two replies is probably a person. A loop adds to what is there.
        is_alone = before not in ("user", "tool") and after != "user"
        yield from alone if is_alone else beside_others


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
