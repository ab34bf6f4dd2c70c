"""Send the backend the requests that are made of one client's request, and count their bytes."""

import gzip
from collections.abc import Mapping

from multidict import CIMultiDict
from prometheus_client import Counter

from freshspan.proxy.metrics import Metrics
from freshspan.proxy.sending.answers import Answer
from freshspan.proxy.sending.backend import OtlpBackend
from freshspan.proxy.sending.bodies import PROTOBUF, Body
from freshspan.proxy.sending.callers import OtlpCaller
from freshspan.proxy.sending.projects import bytes_by_project
from freshspan.proxy.sending.worker import Worker

#: Every OTLP receiver takes these. Phoenix takes no zstd, for example.
_COMMON_ENCODINGS = ("", "gzip")
#: With this header, Phoenix files spans under another project than their resource names.
_PROJECT_HEADER = "x-project-name"


class Uplink:
    def __init__(
        self, backend: OtlpBackend, worker: Worker, metrics: Metrics, caller: OtlpCaller, body: Body
    ) -> None:
        self._backend, self._worker, self._metrics = backend, worker, metrics
        self._received = body
        #: All of the client's spans, in the form that the backend is likeliest to take.
        self._whole = body
        #: The same as plain protobuf, and its bytes by project, once those are known.
        self._plain: bytes | None = None
        self._sizes: Mapping[str, int] = {}
        self._is_counted = False
        self.caller = caller
        #: Whether the backend may have stored any of them.
        self.has_sent = False
        #: For going on after a fault: the requests that it took in full, and its answer if they went whole.
        self.delivered: list[bytes] = []
        self.answer_to_whole: Answer | None = None

    def note_decompressed(self, data: bytes) -> None:
        if self._received.encoding not in _COMMON_ENCODINGS:
            self._whole = Body(data, self._received.content_type)

    def note_protobuf(self, data: bytes) -> None:
        """This is the request as plain protobuf."""
        if self._received.content_type != PROTOBUF:
            self._whole = Body(data)
        self._plain, self._sizes = data, bytes_by_project(data)

    async def export(self, request: bytes) -> Answer:
        """Send plain protobuf. It is compressed if the client's request was."""
        body = await self._worker.run(len(request), self._prepare, request)
        answer = await self._send(body)
        if answer.status == 200 and not answer.rejected:
            self.delivered.append(request)
        if request is self._plain and answer.status != 413:
            self.answer_to_whole = answer
        return answer

    async def pass_on(self) -> Answer:
        """Send the client's request whole. This does as little as it can, since more may just have failed."""
        self._sizes = self._sizes or {"": len(self._whole.data)}
        self._count(self._metrics.bytes_out, self._sizes)
        return await self._send(self._whole)

    def _prepare(self, request: bytes) -> Body:
        if request is self._plain and self._whole is self._received:
            body = self._received
        elif self._received.encoding:
            body = Body(gzip.compress(request, 1), encoding="gzip")
        else:
            body = Body(request)
        self._count(
            self._metrics.bytes_out, self._sizes if request is self._plain else bytes_by_project(request)
        )
        return body

    async def _send(self, body: Body) -> Answer:
        if not self._is_counted:
            # Not sooner: a request that is refused here would look like a saving.
            self._is_counted = True
            self._count(self._metrics.bytes_in, self._sizes)
        had_sent, self.has_sent = self.has_sent, True
        answer = await self._backend.export("traces", self.caller, body)
        if 400 <= answer.status < 500:
            self.has_sent = had_sent
        return answer

    def _count(self, counter: Counter, sizes: Mapping[str, int]) -> None:
        chosen = CIMultiDict(self.caller.headers).get(_PROJECT_HEADER, "")
        for project, size in sizes.items():
            counter.labels(self._metrics.project_label(chosen or project)).inc(size)
