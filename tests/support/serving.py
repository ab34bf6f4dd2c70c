"""An HTTP server of the standard library, run beside the test."""

import threading
from contextlib import contextmanager


@contextmanager
def in_a_thread(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
