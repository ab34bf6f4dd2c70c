"""The certificates that the proxy shows to its clients, and those that it trusts in its backend."""

import os
import ssl
from functools import cache

from freshspan.proxy.settings import CannotStart, Settings

#: As for an OpenTelemetry exporter, the first that is set names a file of certificates in PEM.
_TRUST_VARIABLES = ("OTEL_EXPORTER_OTLP_TRACES_CERTIFICATE", "OTEL_EXPORTER_OTLP_CERTIFICATE")


@cache
def backend_context() -> ssl.SSLContext:
    """The system's certificates stay trusted, as the UI and the OTLP receiver may have different issuers."""
    context = ssl.create_default_context()
    for variable in _TRUST_VARIABLES:
        if path := os.environ.get(variable):
            try:
                context.load_verify_locations(path)
            except ssl.SSLError:
                raise CannotStart(f"{variable}: {path} holds no certificate in PEM") from None
            except OSError as error:
                raise CannotStart(f"{variable}: cannot read {path}: {error.strerror}") from None
            break
    return context


def listener_context(settings: Settings, protocol: str) -> ssl.SSLContext | None:
    """None without `--tls-cert`. `protocol` is the ALPN name of what the listener speaks."""
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols([protocol])
    try:
        # With no password given, OpenSSL would ask for one at the terminal.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError:
        raise CannotStart(
            "--tls-cert and --tls-key must hold a certificate and its private key, in PEM, with no password"
        ) from None
    return context
