"""End a command plainly when it is told to stop, or a disk is full."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

#: By default these end a process at once, which would leave an unfinished file of prompts behind.
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def ending_plainly() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    handled = [each for each in _STOP_SIGNALS if is_main and signal.getsignal(each) is signal.SIG_DFL]

    def stop(number: int, _: object) -> NoReturn:
        for each in handled:
            signal.signal(each, signal.SIG_IGN)  # A second one must not break off the cleaning up.
        sys.exit(128 + number)

    for each in handled:
        signal.signal(each, stop)
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has seen enough, and click ends quietly.
    except OSError as error:
        # Named files are reported where they are opened, so this is one of the others.
        raise click.ClickException(
            f"{error.strerror or error}; check the disks behind standard output and TMPDIR"
        ) from None
    finally:
        for each in handled:
            signal.signal(each, signal.SIG_DFL)
        _discard_unwritable_output()


def _discard_unwritable_output() -> None:
    """Python would try again as it exits, and print the failure a second time in its own words."""
    if sys.exc_info()[0] is not None:
        try:
            sys.stdout.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), sys.stdout.fileno())
