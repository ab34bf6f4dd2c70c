"""One caller's rounds of asking: confirm what has appeared, resend what is lost, and notice deletions."""

from collections.abc import Awaitable, Callable

from freshspan.engine import Engine
from freshspan.engine.store import Clock
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback.arrivals import Arrivals
from freshspan.proxy.readback.asking import Asker, CannotRead, NoAnswer
from freshspan.proxy.readback.deletions import DeletionFinder
from freshspan.proxy.readback.holding import Holding
from freshspan.proxy.readback.mending import Mender, Resend
from freshspan.proxy.readback.standing import CATCH_UPS_ARE_ON, Standing
from freshspan.proxy.readback.watching import Watch


class Checker:
    """It does no I/O of its own, and must be used from one thread.

    Args:
        connect: Finds out what the backend is. Raises `NoAnswer`.
    """

    def __init__(
        self,
        connect: Callable[[], Awaitable[Asker]],
        export: Resend,
        engine: Engine,
        arrivals: Arrivals,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self._connect = connect
        self._engine, self._clock = engine, clock
        self._asker: Asker | None = None
        self.standing = Standing()
        self.holding = Holding(arrivals)
        self.watch = Watch(has_holders=engine.options.share_within == "service")
        self.mender = Mender(self.holding, self.standing, export, engine, metrics, clock)
        self._finder = DeletionFinder(self.watch, self.holding, self.standing, engine, metrics, clock)

    async def run_round(self) -> None:
        """Never raises."""
        if self.standing.is_paused(self._clock()):
            return
        try:
            await self._ask()
        except NoAnswer as error:
            self._note_failure(error)
        except Exception as error:
            self._engine.problems.unexpected("spans were not read back", error)
            self.standing.note_silence(self._clock())
        if self.standing.is_paused(self._clock()):
            self._let_go()

    async def _ask(self) -> None:
        if self._asker is None or not self.standing.has_answered:
            self._asker = await self._connect()
            self.standing.note_answer(self._clock())
            return
        await self._finder.recount(self._asker)
        began = self._clock()
        await self.mender.confirm(self._asker, began)
        # Before anything is sent again, in case it is absent because it was deleted.
        await self._finder.check(self._asker)
        await self.mender.mend(self._asker, began)

    def note_deletion(self) -> None:
        """Something was deleted through the proxy, perhaps spans that have not been seen yet."""
        self.mender.count_given_up("deleted", self.holding.drop_all())
        self._finder.note_deletion()

    def note_crowding(self, count: int) -> None:
        """So many spans were let go for lack of memory."""
        self.standing.note_crowding(self._clock())
        self.mender.count_given_up("memory", count)
        self._engine.problems.warn(f"--max-memory-bytes is too small to hold all spans, {CATCH_UPS_ARE_ON}")

    def _let_go(self) -> None:
        dropped = self.holding.drop_all()
        # Where the backend could never be read, as is normal for many, nothing has gone wrong.
        self.mender.count_given_up("unreadable", dropped if self._asker else 0)
        while self.watch:
            self.watch.drop_idlest()

    def _note_failure(self, error: NoAnswer) -> None:
        now, warn = self._clock(), self._engine.problems.warn
        if isinstance(error, CannotRead):
            self.standing.note_refusal(now)
        else:
            self.standing.note_silence(now)
        if self.standing.is_silent(now):
            warn(f"the backend does not say which spans it has, {CATCH_UPS_ARE_ON}")
        elif isinstance(error, CannotRead) and self.standing.is_paused(now):
            warn(f"the backend is not Phoenix or Jaeger, or a sender's key may not read, {CATCH_UPS_ARE_ON}")
