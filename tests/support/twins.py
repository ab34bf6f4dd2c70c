"""The same spans stored twice in a real backend: whole, and bounded."""

import re
from contextlib import contextmanager

from support.backends import twin
from support.rig import edited

_EVENT_TIMES = ("timestamp", "time_unix_nano", "timeUnixNano")
_SESSION_KEYS = ("session.id", "gen_ai.conversation.id")


class Twins:
    """`stock` is read at the backend's own address, and `bounded` at `proxy_url`.

    `play(rig)` makes the spans. Those for which `is_lost` holds never reach the backend bounded.
    `downstream(attributes)` edits every span on its way to either backend.
    """

    def __init__(
        self, kind, proxy_url, play, is_lost=lambda span: False, downstream=lambda attributes: None, **options
    ):
        self.stock, self.bounded = kind(), kind()
        self.rig = self.bounded.rig(**{"window": "delta", **options})
        play(self.rig)
        self.originals = self.rig.stock.delivered
        self.bounded.send(
            [
                _in_own_session(edited(each, downstream), self.bounded)
                for each in self.rig.spans
                if not is_lost(each)
            ]
        )
        self.stock.send(
            [
                _in_own_session(twin(edited(each, downstream), self.stock.resource), self.stock)
                for each in self.originals
            ]
        )
        self.direct_url, self.bounded.url = self.bounded.url, proxy_url

    def ids_of(self, span, backend):
        """The trace id and the span id under which a backend has one of the originals."""
        flip = int(backend is self.stock)
        return f"{span.context.trace_id ^ flip:032x}", f"{span.context.span_id ^ flip:016x}"

    def both(self, read):
        """What `read(backend)` gives for the stock spans and for the bounded ones, apart from ids."""
        return [self._anonymous(read(backend), backend) for backend in (self.stock, self.bounded)]

    def assert_same(self, read):
        """Returns what was read. Reading past the proxy must differ, or nothing has been shown."""
        stock, restored = self.both(read)
        assert restored == stock, _first_difference(stock, restored)
        with self.past_the_proxy():
            assert self._anonymous(read(self.bounded), self.bounded) != stock
        return restored

    @contextmanager
    def past_the_proxy(self):
        proxy_url, self.bounded.url = self.bounded.url, self.direct_url
        try:
            yield
        finally:
            self.bounded.url = proxy_url

    def _anonymous(self, value, backend):
        names = {backend.name: "NAME"}
        for span in self.originals:
            names.update(zip(self.ids_of(span, backend), self.ids_of(span, self.bounded), strict=True))
        known = re.compile(f"{backend.name}|[0-9a-f]{{32}}|[0-9a-f]{{16}}")

        def clean(value):
            if isinstance(value, dict):
                # An event's time is kept in nanoseconds, which backends round in their own ways.
                return {key: clean(inner) for key, inner in value.items() if key not in _EVENT_TIMES}
            if isinstance(value, list | tuple):
                return list(map(clean, value))
            if isinstance(value, str):
                # Phoenix's own ids, for GraphQL, are "Span:12" and the like in base64.
                is_node_id = re.fullmatch(r"(U3Bhbjo|VHJhY2U6|UHJvamVjd)[\w=]+", value)
                return "ID" if is_node_id else known.sub(lambda match: names.get(match[0], match[0]), value)
            return value

        return clean(value)


def _in_own_session(span, backend):
    """Phoenix lets a session belong to only one project."""

    def rename(attributes):
        attributes.update(
            {key: f"{attributes[key]} of {backend.name}" for key in _SESSION_KEYS if key in attributes}
        )

    return edited(span, rename)


def _first_difference(stock, restored, path=""):
    if isinstance(stock, list) and isinstance(restored, list):
        stock, restored = dict(enumerate(stock)), dict(enumerate(restored))
    if isinstance(stock, dict) and isinstance(restored, dict):
        for key in stock | restored:
            if stock.get(key, ...) != restored.get(key, ...):
                return _first_difference(stock.get(key, ...), restored.get(key, ...), f"{path}/{key}")
    return f"at {path}: {stock!r:.400} is stored whole, but the proxy gives {restored!r:.400}"
