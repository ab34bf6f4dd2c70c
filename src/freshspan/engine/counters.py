"""What all the engines of this process have done, as plain integers. Drivers publish them as metrics."""

import os
from dataclasses import dataclass


@dataclass
class Totals:
    bytes_before: int = 0
    bytes_after: int = 0
    fresh: int = 0
    stale: int = 0
    unread: int = 0
    failed_requests: int = 0
    evicted: int = 0


totals = Totals()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: vars(totals).update(vars(Totals())))
