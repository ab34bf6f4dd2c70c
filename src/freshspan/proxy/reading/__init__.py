"""The proxy's reading half: each request goes to the backend, and bounded spans in the reply are restored."""

from freshspan.proxy.reading.reader import Reader

__all__ = ["Reader"]
