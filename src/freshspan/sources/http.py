"""Requests to one server, with plain messages for what goes wrong.

No message holds a key, and no request goes anywhere else.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from freshspan.sources.errors import SourceError

if TYPE_CHECKING:
    from requests import Response

_BUSY = (429, 502, 503, 504)
#: How often a busy server is asked again. The waits double from half a second; a spans queue drains slowly.
_RETRIES = {"GET": 3, "POST": 5}
_GRPC_PORT = 4317


class Refused(SourceError):
    """The server answered, but not with what was asked for. `status` is 200 for a reply that is not JSON."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(
        self, product: str, url: str, headers: Mapping[str, str], timeout: float, key_advice: str
    ) -> None:
        parts = split_address(url if "://" in url else f"http://{url.strip()}")
        if parts is None:
            raise SourceError(f"the address of {product} is not an http:// or https:// URL")
        self._url = without_keys(parts)
        self._auth = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        self._query, self._port = dict(parse_qsl(parts.query)), parts.port
        self._headers = {"Accept": "application/json", **headers}
        self._timeout, self._key_advice = timeout, key_advice
        self.name = f"{product} at {self._url}"

    def get(self, path: str, query: Mapping[str, Any] | None = None) -> Any:
        return self.json_of(self.request("GET", path, query), path)

    def json_of(self, response: "Response", path: str) -> Any:
        try:
            return response.json()
        except (ValueError, RecursionError):
            raise Refused(
                f"{self.name} did not answer with JSON for {path}; check the address", 200
            ) from None

    def request(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, **options: Any
    ) -> "Response":
        """A successful reply, else `SourceError`. `options` are those of `requests.request`."""
        response = self._exchange(method, path, {**self._query, **(query or {})}, options)
        status = response.status_code
        if status in (401, 403):
            raise SourceError(f"{self.name} refused access (HTTP {status}); {self._key_advice}")
        if 300 <= status < 400:
            raise SourceError(
                f"{self.name} redirects (HTTP {status}), which is not followed, to keep keys safe; "
                "give the final address, and check http:// against https://"
            )
        if status >= 400:
            # The body is left out: a proxy may repeat the request's headers in it.
            raise Refused(f"{self.name} answered HTTP {status}{path and f' for {path}'}", status)
        return response

    def _exchange(
        self, method: str, path: str, query: Mapping[str, Any], options: Mapping[str, Any]
    ) -> "Response":
        # Imported here, so that a command that has no use for it starts sooner.
        import requests
        from requests.adapters import HTTPAdapter
        from urllib3 import Retry

        retry = Retry(
            total=_RETRIES[method],
            connect=0,
            read=False,
            allowed_methods=None,
            status_forcelist=_BUSY,
            backoff_factor=0.25,
            raise_on_status=False,
            respect_retry_after_header=False,
            other=0,
        )
        try:
            with requests.Session() as session:
                session.mount(self._url, HTTPAdapter(max_retries=retry))
                return session.request(
                    method,
                    self._url + path,
                    params=query,
                    headers=self._headers,
                    auth=self._auth,
                    timeout=self._timeout,
                    allow_redirects=False,
                    **options,
                )
        except requests.Timeout:
            problem = f"no answer within {self._timeout:g} s"
        except requests.exceptions.SSLError:
            problem = "TLS failed; check http:// against https://, and the certificate (REQUESTS_CA_BUNDLE)"
        except (requests.exceptions.InvalidHeader, UnicodeError):
            problem = "the key or a header has a character that HTTP does not allow"
        except (requests.RequestException, ValueError):
            problem = "the connection failed, or the reply stalled or broke off"
            if self._port == _GRPC_PORT:
                problem += f"; port {_GRPC_PORT} is for gRPC, so give the server's HTTP port"
        except OSError:
            problem = "a certificate file cannot be read"
        # Raised out here, the error has no context: the library's own names the headers or the query.
        raise SourceError(f"{self.name}: {problem}")


def split_address(url: str) -> SplitResult | None:
    """None unless it is a well-formed http:// or https:// address."""
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    return None


def without_keys(address: SplitResult) -> str:
    """A password or a query may be a key."""
    return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"


def parse_headers(text: str) -> dict[str, str]:
    """`name=value,name=value`, as in OTEL_EXPORTER_OTLP_HEADERS. The SDK's parser logs what it rejects."""
    pairs = (pair.partition("=") for pair in text.split(","))
    return {unquote(name).strip().lower(): unquote(value).strip() for name, equals, value in pairs if equals}


def variable(*names: str) -> str:
    """The first of these environment variables that is not blank."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
