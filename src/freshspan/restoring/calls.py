"""Which calls of each ledger are at hand, so that an incomplete span can name the others."""

from bisect import bisect_right

from freshspan.restoring.opened import MAX_COUNT
from freshspan.restoring.positions import holes


class SoundCalls:
    def __init__(self) -> None:
        self._sound: dict[str | None, set[int]] = {}
        #: For each ledger that was asked about, the calls that are not among those.
        self._lacking: dict[str | None, list[range]] = {}

    def add(self, ledger: str | None, call: int) -> None:
        self._sound.setdefault(ledger, set()).add(call)
        self._lacking.pop(ledger, None)

    def lacking(self, ledger: str, last_call: int) -> list[range]:
        """The calls up to and including `last_call` that are absent or damaged."""
        if ledger not in self._lacking:
            sound = sorted(self._sound.get(ledger, set()) - {0})
            self._lacking[ledger] = holes(sound, range(1, MAX_COUNT + 1))
        runs = self._lacking[ledger]
        runs = runs[: bisect_right(runs, last_call, key=lambda run: run.start)]
        if runs and runs[-1].stop > last_call:
            runs[-1] = range(runs[-1].start, last_call + 1)
        return runs
