"""Reading back for all callers: their accounts, their memory, and the task that asks for them."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import aiohttp

from freshspan.engine import Engine
from freshspan.otlp.spans import SPAN_ID_BYTES, TRACE_ID_BYTES
from freshspan.proxy.connections import new_session
from freshspan.proxy.memory import MemoryBudget, NoRoom
from freshspan.proxy.metrics import Metrics
from freshspan.proxy.readback import holding
from freshspan.proxy.readback.arrivals import PATIENCE_SECONDS, Arrivals
from freshspan.proxy.readback.asking import Asker, BackendApi, CannotRead
from freshspan.proxy.readback.jaeger import JaegerAsker
from freshspan.proxy.readback.phoenix import PhoenixAsker, project_of
from freshspan.proxy.readback.records import SpanRecord
from freshspan.proxy.readback.rounds import Checker
from freshspan.proxy.sending import packing, sealed
from freshspan.proxy.sending.answers import Answer
from freshspan.proxy.sending.backend import OtlpBackend
from freshspan.proxy.sending.bodies import Body
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.sealed import SealedSpan
from freshspan.proxy.sending.uplink import Uplink
from freshspan.proxy.sending.worker import Worker
from freshspan.proxy.settings import Settings

#: Between rounds, the backend rests four times as long as the last one took, within these limits.
_MIN_PAUSE_SECONDS, _MAX_PAUSE_SECONDS, _PAUSE_FACTOR = 1, 5, 4
_FINISHING_PAUSE_SECONDS = 0.25
_CALLERS_AT_ONCE = 4
#: A header that differs on each request would otherwise cause a question for each.
_MAX_CALLERS = 256
_IDLE_CALLER_SECONDS = 600
#: The share of --max-memory-bytes for the ids of watched conversations.
_WATCH_SHARE = 1 / 16


class Outgoing(NamedTuple):
    """A span as it was sent to the backend."""

    span: SealedSpan
    #: Its pool and the holders that it names, if this proxy has bounded it.
    pool: str = ""
    holders: Sequence[tuple[int, int]] = ()


@dataclass(slots=True)
class _Account:
    checker: Checker
    used_at: float
    #: Its first round, which finds out what the backend is without waiting for the other callers'.
    greeting: asyncio.Task[None]


class Ticket(NamedTuple):
    """Taken before a request is bounded or sent, and handed in with the spans that were acknowledged."""

    caller: OtlpCaller
    credential: bytes
    #: Whether a loss would be noticed and mended. If not, the spans need catch-ups.
    is_read_back: bool
    #: Whether a retry of what another proxy has sent is left to reading back, and not guessed by its age.
    #: A caller's first requests are not: after a proxy was killed, they are just those retries.
    finds_retries: bool
    #: How many deletions there had been.
    deletions: int


class ReadBack:
    """Use it with `async with`, and only on the event loop. With `resend` off, it holds and asks nothing."""

    def __init__(
        self, settings: Settings, engine: Engine, backend: OtlpBackend, memory: MemoryBudget, metrics: Metrics
    ) -> None:
        self._settings, self._engine, self._backend = settings, engine, backend
        self._memory, self._metrics = memory, metrics
        self._room = memory.for_held_spans(self._give_way)
        self._worker = Worker()
        self._arrivals = Arrivals()
        #: By credential.
        self._accounts: dict[bytes, _Account] = {}
        self._deletions = 0
        self._at_once = asyncio.Semaphore(_CALLERS_AT_ONCE)
        self._is_on = False
        self._finishing = asyncio.Event()
        self._round_ended = asyncio.Event()
        metrics.spans_held.set_function(lambda: sum(len(each.holding) for each in self._checkers()))

    async def __aenter__(self) -> "ReadBack":
        self._session = new_session(timeout=aiohttp.ClientTimeout(total=self._settings.timeout))
        self._task = asyncio.create_task(self._run())
        self._is_on = self._engine.options.resend
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_on = False
        tasks = [self._task, *(account.greeting for account in self._accounts.values())]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self._session.close()
        if held := sum(len(each.holding) for each in self._checkers() if each.standing.has_answered):
            self._engine.problems.warn(f"stopped before the backend had shown {held:,} acknowledged spans")

    # Sending

    def ticket(self, caller: OtlpCaller) -> Ticket:
        credential = caller.credential(self._settings.neutral_headers)
        account = self._accounts.get(credential)
        is_read_back = account is not None and account.checker.standing.is_working(time.monotonic())
        finds_retries = is_read_back and self._accounts[credential].checker.standing.has_shown
        return Ticket(caller, credential, is_read_back, finds_retries, self._deletions)

    def hold(self, ticket: Ticket, spans: Iterable[Outgoing]) -> None:
        """The backend has acknowledged one request with these spans. Never raises."""
        # Spans that are sent to another path may belong to another instance than the one that is asked.
        if not self._is_on or ticket.caller.path:
            return
        try:
            now = time.monotonic()
            account = self._accounts.get(ticket.credential) or self._open_account(ticket, now)
            if account and not account.checker.standing.is_paused(now):
                account.used_at = now
                self._hold(ticket, account.checker, spans)
        except Exception as error:
            self._engine.problems.unexpected("a request is not read back", error)

    def hold_whole(self, ticket: Ticket, data: bytes) -> None:
        """As `hold`, for an encoded request that went as it came."""
        self.hold(ticket, self._unpacked(data))

    def _unpacked(self, data: bytes) -> Iterable[Outgoing]:
        """Lazily, since the requests of many callers are not held."""
        try:
            with self._memory.for_reading() as reservation:
                spans = sealed.unpack(data, reservation)
        except NoRoom:
            return
        yield from map(Outgoing, spans)

    def _hold(self, ticket: Ticket, checker: Checker, outgoing: Iterable[Outgoing]) -> None:
        now = time.monotonic()
        project = cache(partial(project_of, ticket.caller))
        spans: dict[SpanRecord, SealedSpan] = {}
        sources = []
        for span, pool, holders in outgoing:
            if (len(span.trace_id), len(span.span_id)) == (TRACE_ID_BYTES, SPAN_ID_BYTES):
                record = SpanRecord(span.trace_id, span.span_id, pool, project(span.envelope.resource))
                spans[record] = span
                if pool:
                    sources.append((record, holders))
        checker.watch.add(sources, now)
        if not spans:
            return
        if ticket.deletions != self._deletions:
            # They may have been stored and deleted while we waited for the answer.
            checker.mender.count_given_up("deleted", len(spans))
        elif self._room.try_add(holding.size_of(spans.values())):
            checker.holding.add(spans, now)
        else:
            checker.note_crowding(len(spans))

    def note_deletion(self) -> None:
        """Something was deleted or moved through the proxy. This counts on any backend, for all callers."""
        self._engine.doubt_all()
        self._deletions += 1
        for checker in self._checkers():
            checker.note_deletion()
        self._count_memory()

    async def finish(self) -> None:
        """Return once nothing is held. From now on, a loss is assumed soon enough to mend it in time."""
        timeout = self._settings.timeout
        self._arrivals.patience = min(PATIENCE_SECONDS, timeout / (holding.MAX_TRIES + 1))
        self._finishing.set()
        rounds = 0
        # A backend that has never answered gets one whole round more.
        while any(each.holding and (each.standing.has_answered or rounds < 2) for each in self._checkers()):
            self._round_ended.clear()
            await self._round_ended.wait()
            rounds += 1

    # Callers

    def _checkers(self) -> list[Checker]:
        return [account.checker for account in self._accounts.values()]

    def _open_account(self, ticket: Ticket, now: float) -> _Account | None:
        """Only for a caller whose spans the backend has taken, so that bad keys cannot fill the table."""
        if len(self._accounts) >= _MAX_CALLERS:
            advice = "the others get catch-ups. If a header varies, name it with --neutral-header"
            self._engine.problems.warn(f"only {_MAX_CALLERS} senders' spans are read back; {advice}")
            return None
        connect, export = partial(self._connect, ticket.caller), partial(self._export, ticket.caller)
        checker = Checker(connect, export, self._engine, self._arrivals, self._metrics, time.monotonic)
        account = _Account(checker, now, asyncio.create_task(self._round(checker)))
        self._accounts[ticket.credential] = account
        return account

    async def _connect(self, caller: OtlpCaller) -> Asker:
        api = BackendApi(self._session, self._settings.backend_url, caller)
        with suppress(CannotRead):
            return await PhoenixAsker.connect(api)
        return await JaegerAsker.connect(api)

    async def _export(self, caller: OtlpCaller, spans: Sequence[SealedSpan]) -> Answer:
        # Always with gzip: the backend may have taken the first copy only because it was compressed.
        uplink = Uplink(self._backend, self._worker, self._metrics, caller, Body(b"", encoding="gzip"))
        return await uplink.export(packing.pack(spans))

    def _close_idle_accounts(self) -> None:
        """A caller's credentials go with its account."""
        now = time.monotonic()
        for credential, account in list(self._accounts.items()):
            checker = account.checker
            is_idle = now - account.used_at > _IDLE_CALLER_SECONDS
            if is_idle and account.greeting.done() and not (checker.holding or checker.watch):
                del self._accounts[credential]

    # Asking

    async def _run(self) -> None:
        while True:
            began = time.monotonic()
            ready = [each.checker for each in self._accounts.values() if each.greeting.done()]
            await asyncio.gather(*map(self._round, ready))
            self._close_idle_accounts()
            self._count_memory()
            self._round_ended.set()
            await self._pause(took=time.monotonic() - began)

    async def _pause(self, took: float) -> None:
        if self._finishing.is_set():
            await asyncio.sleep(_FINISHING_PAUSE_SECONDS)
            return
        seconds = min(max(_PAUSE_FACTOR * took, _MIN_PAUSE_SECONDS), _MAX_PAUSE_SECONDS)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._finishing.wait(), seconds)

    async def _round(self, checker: Checker) -> None:
        async with self._at_once:
            await checker.run_round()

    # Memory

    def _count_memory(self) -> None:
        """Bring the reservation up to date. The watched conversations have a cap of their own within it."""
        checkers = self._checkers()
        watches = [each.watch for each in checkers]
        while sum(each.size for each in watches) > self._memory.max_bytes * _WATCH_SHARE:
            max(watches, key=lambda each: each.size).drop_idlest()
        growth = sum(each.holding.size + each.watch.size for each in checkers) - self._room.size
        if growth > 0:
            self._room.add_taken(growth)
        else:
            self._room.release(-growth)

    def _give_way(self, size: int) -> None:
        """The caller that holds most gives way first."""
        reserved = self._room.size
        self._count_memory()
        size -= reserved - self._room.size
        for checker in sorted(self._checkers(), key=lambda each: each.holding.size, reverse=True):
            while size > 0 and checker.holding:
                before = checker.holding.size
                checker.note_crowding(checker.holding.drop_newest())
                size -= before - checker.holding.size
        self._count_memory()
