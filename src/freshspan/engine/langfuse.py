"""Keep restorable windows away from Langfuse.

Its server keeps one form of a span's input and discards attributes that it does not know. What a bounded
span leaves out could therefore never be restored from it.
"""

import re
from dataclasses import replace

from freshspan.engine.options import Options
from freshspan.engine.problems import Problems

#: Its OTLP path, which may come after a base path, or any address of its cloud.
_URL = re.compile(r"/api/public/otel(/|\?|$)|^https?://([^/?#]*[.@])?langfuse\.com([:/?]|$)", re.IGNORECASE)

WARNING = (
    "spans bound for Langfuse are exported as they came, because it discards what restoring needs. "
    "Only the window 'lossy' shortens them, and what it cuts cannot be restored"
)


def is_its_url(url: str) -> bool:
    return _URL.search(url) is not None


def would_lose_history(options: Options) -> bool:
    """Whether these options leave out text that is meant to be restored."""
    return options.policy.bounds and options.policy.is_restorable


def safe_options(options: Options) -> Options:
    """The options to use for spans that go to Langfuse. It logs a warning if they differ from those given."""
    if not would_lose_history(options):
        return options
    Problems().warn(WARNING)
    return replace(options, window="full", share_within="session")
