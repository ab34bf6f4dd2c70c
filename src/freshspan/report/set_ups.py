"""Find the set-up that saves most: try each change on top of those that helped."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain
from math import inf

from freshspan.engine import Options
from freshspan.engine.sharing.holders import HOLDERS_NEEDED, RENEWAL_SECONDS
from freshspan.report.conversations import Conversations
from freshspan.report.findings import Best, SetUpStep
from freshspan.report.players import ProcessorPlayer, ProxyPlayer, Sizes, SpanPlayer
from freshspan.report.sampling import weighed
from freshspan.report.spool import Load

#: How much smaller the spans must get for a further change to be advised.
WORTH_A_CHANGE = 1.1
#: A conversation's opening is its spans up to this many model calls. Sharing changes little after that.
_OPENING_CALLS = 3
#: On a large input, sharing is tried on one in 20 of the conversations, and on at least 60.
_ONE_IN, _LEAST_TRIED = 20, 60


class Trials:
    """Plays a sample of the spans under `delta`, with and without sessions and sharing.

    Args:
        weights: The sample: how many times each of its spans counts.
        numbers: All the spans.
        calls: Those that are model calls with a prompt.
        near_calls: Other spans that may hold a prompt.
    """

    def __init__(
        self,
        processor: ProcessorPlayer,
        conversations: Conversations,
        options: Options,
        weights: Mapping[int, float],
        numbers: Collection[int],
        calls: Collection[int],
        near_calls: Collection[int],
    ) -> None:
        self._conversations = conversations
        self._processor = processor
        self._proxy = ProxyPlayer(conversations)
        self._weights = weights
        self._is_whole = len(weights) == len(numbers)
        self._lacks_sessions = not all(map(conversations.names_session, calls or near_calls))
        self._asked = options.share_within
        self._apart = unshared(replace(options, window="delta"))
        self._shared = replace(self._apart, share_within="service")
        spans_with_prompts = {*calls, *near_calls}
        groups = conversations.grouped(conversations.in_order(numbers))
        self._openings = [
            _opening(group, calls) for group in groups if not spans_with_prompts.isdisjoint(group)
        ]
        # Neighbours in time, because what sharing saves depends on how often conversations begin.
        count = max(len(self._openings) // _ONE_IN, _LEAST_TRIED)
        first = max(len(self._openings) - count, 0) // 2
        self._tried_openings = self._openings[first : first + count]

    @property
    def numbers(self) -> set[int]:
        """The spans that `best` may load."""
        return {*self._weights, *chain.from_iterable(self._tried_openings)}

    def best(self, load: Load, live: Sizes) -> Best:
        """`live` is what the processor has made of the sample under `delta`, with catch-ups."""
        proxied = self._proxy.play(self._apart, load, self._weights)
        steps = [SetUpStep("delta", weighed(proxied, self._weights))]

        if self._lacks_sessions:
            with_sessions = self._conversations.with_sessions(load)
            sizes = self._proxy.play(self._apart, with_sessions, self._weights)
            step = SetUpStep("sessions", weighed(sizes, self._weights))
            if step.bytes * WORTH_A_CHANGE <= steps[-1].bytes:
                steps.append(step)
                load, proxied = with_sessions, sizes
                live = self._processor.play(self._apart, load, self._weights)

        is_asked = self._asked == "service"
        if is_asked or (self._asked == "session" and len(self._openings) > HOLDERS_NEEDED):
            # A sample has too few conversations, too far apart, to share as all of them would.
            share_saved = None if self._is_whole else self._share_saved_in_openings(load)
            step = SetUpStep("sharing", self._size_when_shared(self._proxy, load, proxied, share_saved))
            if is_asked or step.bytes * WORTH_A_CHANGE <= steps[-1].bytes:
                with_catch_ups = self._size_when_shared(self._processor, load, live, share_saved)
                return _best(self._shared, [*steps, step], with_catch_ups)
        return _best(self._apart, steps, weighed(live, self._weights))

    def _size_when_shared(
        self, player: SpanPlayer, load: Load, apart: Sizes, share_saved: float | None
    ) -> int:
        """Played if `share_saved` is None. Otherwise the openings lose that share, and the rest nothing."""
        if share_saved is None:
            return sum(player.play(self._shared, load, self._weights).values())
        in_openings = set(chain.from_iterable(self._openings))
        of_openings = {number: size for number, size in apart.items() if number in in_openings}
        return round(weighed(apart, self._weights) - weighed(of_openings, self._weights) * share_saved)

    def _share_saved_in_openings(self, load: Load) -> float:
        tried = set(chain.from_iterable(self._tried_openings))
        apart = sum(self._proxy.play(self._apart, load, tried).values())
        shared = sum(self._proxy.play(self._shared, load, tried).values())
        borrowing_there = self._share_that_borrows(self._tried_openings)
        if not apart or not borrowing_there:
            return 0
        # Holders save nothing, and there may be more or fewer of them among all the openings.
        return (1 - shared / apart) * self._share_that_borrows(self._openings) / borrowing_there

    def _share_that_borrows(self, openings: list[list[int]]) -> float:
        """Of these conversations. The first three after each renewal become holders instead."""
        renewed_at, since_renewal, borrowing = -inf, 0, 0
        for opening in openings:
            seconds = self._conversations.end_of(opening[0]) / 1e9
            if seconds >= renewed_at + RENEWAL_SECONDS:
                renewed_at, since_renewal = seconds, 0
            since_renewal += 1
            if since_renewal > HOLDERS_NEEDED:
                borrowing += 1
        return borrowing / len(openings) if openings else 0


def unshared(options: Options) -> Options:
    return replace(options, share_within="session") if options.share_within == "service" else options


def _opening(conversation: list[int], calls: Collection[int]) -> list[int]:
    positions = [at for at, number in enumerate(conversation) if number in calls]
    if len(positions) > _OPENING_CALLS:
        return conversation[: positions[_OPENING_CALLS]]
    return conversation


def _best(options: Options, steps: list[SetUpStep], with_catch_ups: int) -> Best:
    command = f"freshspan proxy http://localhost:6006 --window {options.window}"
    if options.share_within != Options().share_within:
        command += f" --share-within {options.share_within}"
    return Best(steps[-1].bytes, with_catch_ups, command, options.share_within, steps)
