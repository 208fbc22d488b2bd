"""A TCP relay on loopback that delays what it carries, without limiting how much is under way."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial


@contextlib.contextmanager
def delayed(ports: dict[str, int], round_trip_s: float) -> Iterator[dict[str, int]]:
    """Other ports that lead to the same nodes, served by a process that ends when its stdin closes."""
    command = [sys.executable, "-I", __file__, json.dumps(ports), str(round_trip_s)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        assert relay.stdout
        yield json.loads(relay.stdout.readline())


async def _carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, delay: float) -> None:
    now = asyncio.get_running_loop().time
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def take() -> None:
        with contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                under_way.put_nowait((now() + delay, data))
        under_way.put_nowait((now() + delay, b""))

    async def deliver() -> None:
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while True:
                due, data = await under_way.get()
                await asyncio.sleep(due - now())
                if not data:
                    return
                writer.write(data)
                await writer.drain()

    await asyncio.gather(take(), deliver())


async def _forward(port: int, round_trip: float, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError), contextlib.closing(writer):
        await asyncio.sleep(round_trip)  # for TCP's handshake, which the kernel has answered at once
        node_reader, node_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_carry(reader, node_writer, round_trip / 2), _carry(node_reader, writer, round_trip / 2))


async def _serve(ports: dict[str, int], round_trip: float) -> None:
    servers = {
        name: await asyncio.start_server(partial(_forward, port, round_trip), "127.0.0.1", 0)
        for name, port in ports.items()
    }
    print(json.dumps({name: server.sockets[0].getsockname()[1] for name, server in servers.items()}), flush=True)
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(json.loads(sys.argv[1]), float(sys.argv[2])))
