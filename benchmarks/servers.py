"""Loopback servers for the benchmarks, each in a process of its own: a slow link, and a model provider."""

import asyncio
import json
import multiprocessing
import re
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress

Handler = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@contextmanager
def serving(handler: Handler) -> Iterator[int]:
    """Gives the port."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener, handler))
        process.start()
        try:
            yield listener.getsockname()[1]
        finally:
            process.kill()
            process.join()


def _serve(listener: socket.socket, handler: Handler) -> None:
    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            await handler(reader, writer)

    async def serve() -> None:
        await (await asyncio.start_server(handle, sock=listener, backlog=4096)).serve_forever()

    asyncio.run(serve())


async def slow_link(
    port: int, round_trip: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Passes a connection on to a loopback port, half of `round_trip` seconds late in each direction."""

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            while data := await source.read(2**16):
                loop.call_later(round_trip / 2, sink.write, data)
        await asyncio.sleep(round_trip)
        sink.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


async def provider(
    tokens: int, gap: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Streams Chat Completions of `tokens` tokens, `gap` seconds apart. Each is the time when it was sent."""

    def send(data: object) -> None:
        event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        writer.write(b"%x\r\n%s\r\n" % (len(event), event))

    while head := await reader.readuntil(b"\r\n\r\n"):
        length = re.search(rb"(?i)content-length: (\d+)", head)
        await reader.readexactly(int(length[1]) if length else 0)
        writer.write(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        for _ in range(tokens):
            send({"id": "reply", "choices": [{"index": 0, "delta": {"content": f"{time.time():.4f} "}}]})
            await writer.drain()
            await asyncio.sleep(gap)
        send({"id": "reply", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
        send("[DONE]")
        writer.write(b"0\r\n\r\n")
