"""A TCP proxy on loopback that adds latency."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def start_delay_proxy(port: int, round_trip_seconds: float) -> Iterator[str]:
    """Yield the proxy's origin. Each direction is delayed by half of `round_trip_seconds`."""

    async def forward_bytes(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(2**16):
                loop.call_later(round_trip_seconds / 2, writer.write, data)
        await asyncio.sleep(round_trip_seconds / 2)
        writer.close()

    async def handle_connection(client_reader: asyncio.StreamReader, client_writer: asyncio.StreamWriter) -> None:
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(forward_bytes(client_reader, server_writer), forward_bytes(server_reader, client_writer))

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        server = runner.run(asyncio.start_server(handle_connection, "127.0.0.1", 0))
        (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()
