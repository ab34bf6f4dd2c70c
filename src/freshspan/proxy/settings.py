"""What the proxy is told at its start. This module loads without the extra, so that `--help` works."""

from dataclasses import dataclass
from typing import NamedTuple


class CannotStart(Exception):
    """Its message is for the user."""


class ListenAddress(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


DEFAULT_LISTEN = ListenAddress("127.0.0.1", 4318)
DEFAULT_GRPC_LISTEN = ListenAddress("127.0.0.1", 4317)


@dataclass(frozen=True)
class Settings:
    #: The backend's UI and API, and its OTLP/HTTP receiver without `/v1/traces`. Neither ends in a slash.
    backend_url: str
    otlp_url: str
    listen: ListenAddress
    grpc_listen: ListenAddress | None
    #: Whether the user asked for gRPC. If not, the proxy goes on without it when the port is taken.
    needs_grpc: bool
    timeout: float = 30
    max_body_bytes: int = 64 * 2**20
    max_memory_bytes: int = 512 * 2**20
    #: The files of the listeners' certificate and key. The key may be in the first file.
    tls_cert: str | None = None
    tls_key: str | None = None
    #: Further headers that name no tenant.
    neutral_headers: tuple[str, ...] = ()
