"""What a client is told, whichever protocol it speaks."""

from collections.abc import Sequence
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

Headers = Sequence[tuple[str, str]]

#: The statuses after which an OTLP client sends the request again.
RETRYABLE = (429, 502, 503, 504)


@dataclass(frozen=True)
class Answer:
    status: int = 200
    message: str = ""
    #: With status 200, how many items the backend did not take. That is OTLP's partial success.
    rejected: int = 0
    headers: Headers = ()
    #: Whether the headers are the backend's, which then says for itself which web pages may read the answer.
    is_from_backend: bool = False

    @property
    def is_full_success(self) -> bool:
        return self.status == 200 and not self.rejected

    def response(self) -> ExportTraceServiceResponse:
        """The body of a 200. As protobuf it serves for logs and metrics too, whose fields are the same."""
        response = ExportTraceServiceResponse()
        if self.rejected or self.message:
            response.partial_success.rejected_spans = self.rejected
            response.partial_success.error_message = self.message
        return response


class Refusal(Exception):
    """The proxy's own reason to fail a request. The message holds no content and no credential."""

    def __init__(self, status: int, message: str, headers: Headers = ()) -> None:
        super().__init__(message)
        self.answer = Answer(status, f"freshspan proxy: {message}", headers=headers)

    @classmethod
    def for_now(cls, message: str) -> "Refusal":
        return cls(503, message, [("Retry-After", "1")])
