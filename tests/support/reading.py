"""Run the proxy's reading half, or a stand-in backend, in a thread of the test's own process."""

import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager

from aiohttp import web

from freshspan.proxy.reading import Reader


@contextmanager
def _in_a_thread(make_handler):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()

    async def start():
        application = web.Application()
        application.router.add_route("*", "/{tail:.*}", await make_handler(stack))
        runner = web.AppRunner(application, auto_decompress=False, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{runner.addresses[0][1]}"

    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(start(), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def stand_in(handler):
    """Gives the address of a server that answers every request with this aiohttp handler."""

    async def handle(request):
        return await handler(request)

    async def make_handler(stack):
        return handle

    return _in_a_thread(make_handler)


def reader(backend_url, **options):
    """Gives the address through which to read that backend. The options are those of `Reader`."""

    async def make_handler(stack):
        return (await stack.enter_async_context(Reader(backend_url, **options))).handle

    return _in_a_thread(make_handler)
