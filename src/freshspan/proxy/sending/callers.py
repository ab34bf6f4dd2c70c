"""Which headers go on to the backend, and which of them keep tenants apart."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

from multidict import MultiMapping

from freshspan.proxy.connections import REQUEST_IDS, end_to_end
from freshspan.proxy.sending.answers import Headers

#: These describe one body, or where it goes, and the proxy makes its own.
_OF_THE_BODY = {
    *("accept", "accept-encoding", "content-encoding", "content-length", "content-type", "expect", "host"),
    *("content-digest", "content-md5", "digest", "repr-digest"),
}
#: Backends make up their own headers for keys and projects, so every header is taken to name a tenant
#: unless it is one of these, which change from request to request or from worker to worker.
_NEUTRAL = REQUEST_IDS | {
    *("user-agent", "date", "via", "accept-language", "sec-fetch-mode"),
    *("x-forwarded-for", "x-forwarded-port", "x-forwarded-proto", "x-real-ip"),
    *("x-envoy-attempt-count", "x-envoy-expected-rq-timeout-ms", "x-envoy-external-address"),
    *("x-envoy-peer-metadata", "x-envoy-peer-metadata-id"),
}


def passed_on(headers: MultiMapping[str]) -> Headers:
    return [(name, value) for name, value in end_to_end(headers).items() if name.lower() not in _OF_THE_BODY]


class OtlpCaller(NamedTuple):
    """What a client's request holds besides its body. All of it goes on to the backend."""

    headers: Headers
    #: Still percent-encoded.
    query: str = ""
    #: Likewise: the path at the backend, if the client has named another than the usual one.
    path: str = ""

    def credential(self, neutral_headers: Collection[str]) -> bytes:
        """A digest of all that may name a tenant."""
        named = ((name.lower(), value) for name, value in self.headers)
        telling = [pair for pair in named if pair[0] not in _NEUTRAL and pair[0] not in neutral_headers]
        # The values of a repeated header keep their order, as a backend may go by the first.
        telling.sort(key=lambda pair: pair[0])
        return hashlib.blake2b(ascii((telling, self.path, self.query)).encode(), digest_size=16).digest()
