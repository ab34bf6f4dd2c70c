"""Find out which program of this machine listens on a port."""

from contextlib import suppress

import psutil

#: The programs that take OTLP, by a word of their command. Ours is first, as its command names the backend.
_KNOWN = {
    "freshspan proxy": "another freshspan proxy",
    "phoenix": "Phoenix",
    "jaeger": "Jaeger",
    "otelcol": "an OpenTelemetry Collector",
    "docker-proxy": "a Docker container",
}


def holder_of(port: int) -> str | None:
    """Words for the user, such as "Phoenix (process 4711)". None if there is none, or it cannot be seen."""
    try:
        connections = psutil.net_connections("tcp")
    except psutil.AccessDenied:
        # macOS tells only root.
        return None
    for connection in connections:
        if connection.status == psutil.CONN_LISTEN and connection.laddr and connection.laddr.port == port:
            return _describe(connection.pid)
    return None


def _describe(pid: int | None) -> str:
    """There is no `pid` for the process of another user or container."""
    if pid is not None:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            # The command itself is never shown, since it may hold a key.
            command = " ".join(process.cmdline())
            name = next((name for word, name in _KNOWN.items() if word in command), process.name())
            return f"{name} (process {pid})"
    return "another program"
