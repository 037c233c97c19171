"""`sloth serve` under load, beside bulk prediction and a plain FastAPI wrapper around sentence-transformers.

Needs the `bench` extra and the STS data. The clients share the machine. Run nothing else meanwhile.
"""

import argparse
import asyncio
import itertools
import json
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import uvloop

from sloth.files import write_json

MODEL, HOST = "cross-encoder/ms-marco-MiniLM-L6-v2", "127.0.0.1"
ROWS, LONE_ROWS, CLIENTS, MOST_CONNECTIONS = 2000, 200, 32, 900
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def plain_wrapper() -> Any:
    from fastapi import FastAPI
    from sentence_transformers import CrossEncoder

    app, model = FastAPI(), CrossEncoder(MODEL, device="cpu")

    @app.post("/predict")
    def predict(body: dict) -> list:
        return [{"score": float(model.predict([body["inputs"]])[0])}]

    return app


@contextmanager
def running(*command: str) -> Iterator[tuple[int, psutil.Process]]:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    process = subprocess.Popen(
        [sys.executable, "-m", *command, "--port", str(port)], cwd=Path(__file__).parent
    )
    try:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection((HOST, port)):
                break
            time.sleep(0.2)
        yield port, psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def request(body: bytes) -> bytes:
    head = f"POST /predict HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def ask(connection: Connection, message: bytes) -> tuple[int, bytes]:
    """By hand, since a client library would take as much of the processor as the model does."""
    connection[1].write(message)
    head = await connection[0].readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head)
    assert length
    return int(head[9:12]), await connection[0].readexactly(int(length[1]))


async def in_turn(port: int, messages: list[bytes], clients: int) -> dict[str, str]:
    """Each client sends its next row when it has the answer to the last."""
    waiting, times = iter(messages), []

    async def client() -> None:
        connection = await asyncio.open_connection(HOST, port)
        for message in waiting:
            started = time.perf_counter()
            assert (await ask(connection, message))[0] == 200
            times.append(time.perf_counter() - started)
        connection[1].close()

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return figures(len(messages) / (time.perf_counter() - started), times)


def figures(rate: float, times: list[float]) -> dict[str, str]:
    ends = [f"{1000 * each:.1f}" for each in np.percentile(times, [50, 99])] if times else ["", ""]
    return {"rows a second": f"{rate:.0f}", "p50, ms": ends[0], "p99, ms": ends[1]}


async def flood(
    port: int, server: psutil.Process, messages: list[bytes], scores: list[float], rate: float, seconds: int
) -> dict[str, Any]:
    """At a fixed rate, whatever comes back. Of 1,000, 20 are malformed, 20 abandoned and 1 too large."""
    idle: list[Connection] = []
    outcomes: Counter[str] = Counter()
    malformed, oversized = request(b'{"inputs": ['), request(b" " * 5 * 2**20)

    async def one(number: int) -> None:
        connection = idle.pop(0) if idle else await asyncio.open_connection(HOST, port)
        row = number % len(messages)
        if number % 50 == 1:
            connection[1].write(messages[row])
            connection[1].close()
            outcomes["abandoned"] += 1
            return
        message = oversized if number % 1000 == 0 else malformed if number % 50 == 2 else messages[row]
        try:
            status, body = await ask(connection, message)
        except (OSError, EOFError):
            outcomes["broken"] += 1
            return
        found = json.loads(body)
        is_right = abs(found[0]["score"] - scores[row]) < 1e-4 if status == 200 else bool(found["error"])
        outcomes[str(status) if is_right else "wrong"] += 1
        idle.append(connection)

    tasks: set[asyncio.Task[None]] = set()
    numbers, sent, memory, started = itertools.count(), 0, {}, time.perf_counter()
    while (now := time.perf_counter() - started) < seconds:
        for _ in range(min(int(rate * now) - sent, MOST_CONNECTIONS - len(tasks))):
            tasks.add(task := asyncio.create_task(one(next(numbers))))
            task.add_done_callback(tasks.discard)
            sent += 1
        if int(now // 10) not in memory:
            memory[int(now // 10)] = round(server.memory_info().rss / 2**20)
        await asyncio.sleep(0.005)
    await asyncio.gather(*tasks)
    drained = round(time.perf_counter() - started - seconds, 2)
    after = await in_turn(port, messages[:LONE_ROWS], 1)
    return {
        "sent": sent,
        "outcomes": outcomes,
        "MiB every 10 s": [*memory.values()],
        "seconds to drain": drained,
        "then": after,
    }


def main() -> None:
    import sloth
    from sloth.data.datasets.catalog import load_named

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flood-seconds", type=int, default=60)
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(__file__).parent / "results" / "serving.json"
    )
    arguments = parser.parse_args()
    pairs = list(dict.fromkeys(load_named("sts").train.texts))
    model, others, pairs = sloth.load(MODEL, device="cpu"), pairs[-64:], pairs[:ROWS]
    messages = [request(json.dumps({"inputs": pair}).encode()) for pair in pairs]

    model.predict(others)
    started = time.perf_counter()
    scores = model.predict(pairs)
    capacity, times = len(pairs) / (time.perf_counter() - started), []
    rows = [{"way": "`predict`, in bulk", **figures(capacity, [])}]
    model = sloth.load(MODEL, device="cpu")  # which remembers no row
    for pair in [*others[:8], *pairs[:LONE_ROWS]]:
        started = time.perf_counter()
        model.predict([pair])
        times.append(time.perf_counter() - started)
    rows.append({"way": "`predict`, a row at a time", **figures(1 / np.mean(times[8:]), times[8:])})

    servers = {
        "`sloth serve`": ("sloth", "serve", MODEL),
        "plain wrapper": ("uvicorn", "serving:plain_wrapper", "--factory", "--log-level", "warning"),
    }
    for name, command in servers.items():
        with running(*command) as (port, server):
            uvloop.run(in_turn(port, messages[-16:], 1))
            for clients, count in ((1, LONE_ROWS), (CLIENTS, ROWS)):
                way = f"{name}, {clients} client{'s' * (clients > 1)}"
                rows.append({"way": way, **uvloop.run(in_turn(port, messages[:count], clients))})
            if command[0] == "sloth":
                flooded = uvloop.run(
                    flood(port, server, messages, scores, 10 * capacity, arguments.flood_seconds)
                )
    write_json(arguments.output, results := {"rows": rows, "flood": flooded})
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
