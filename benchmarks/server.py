"""Measure the server against an empty FastAPI route, under clients that each wait for their answer.

Usage: python benchmarks/server.py [--clients 32] [--seconds 60]

Both run in a process of their own, on loopback, with the same uvicorn settings, and get the same requests:
one row each, of the generated table, for the default network.
"""

import argparse
import asyncio
import json
import logging
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
import pyarrow.csv
import uvloop
from common import config, write_table

EMPTY = """
from fastapi import FastAPI
from colonnade.serve import listening

app, socket = FastAPI(), listening.bind("127.0.0.1", 0)

@app.post("/predict")
async def predict():
    return {}

listening.run(app, socket, lambda: print(listening.url_of(socket), flush=True))
"""
WARM_UP_SECONDS = 3


async def load(
    port: int, requests: list[bytes], clients: int, seconds: float
) -> tuple[Counter[int], list[float]]:
    statuses, waits, end = Counter(), [], time.perf_counter() + seconds

    async def client(own: list[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in cycle(own):
            if (start := time.perf_counter()) > end:
                break
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            statuses[int(head[9:12])] += 1
            waits.append(time.perf_counter() - start)
        writer.close()

    await asyncio.gather(*(client(requests[at::clients]) for at in range(clients)))
    return statuses, waits


def measure(name: str, command: list[str], requests: list[bytes], clients: int, seconds: float) -> float:
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])
            uvloop.run(load(port, requests, clients, WARM_UP_SECONDS))
            before = psutil.Process(server.pid).memory_info().rss / 1e6
            statuses, waits = uvloop.run(load(port, requests, clients, seconds))
            after = psutil.Process(server.pid).memory_info().rss / 1e6
        finally:
            server.terminate()
    median, slow = 1000 * np.percentile(waits, [50, 99])
    print(f"{name}: {statuses[200] / seconds:,.0f} requests/s, {statuses.total() - statuses[200]} errors")
    print(f"  median {median:.1f} ms, 99% within {slow:.1f} ms; memory from {before:.0f} to {after:.0f} MB")
    return statuses[200]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    from colonnade import Model

    with tempfile.TemporaryDirectory() as folder:
        table = pyarrow.csv.read_csv(write_table(Path(folder, "table.csv"), 20_000))
        model = Model(config() | {"trainer": {"train_steps": 50}}, device="cpu", progress=False)
        model.train(table)
        model.save(Path(folder, "model"))
        head = b"POST /predict HTTP/1.1\r\nHost: x\r\n"
        head += b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
        bodies = (json.dumps(row).encode() for row in table.drop_columns(["id", "y"]).to_pylist())
        work = [head % len(body) + body for body in bodies], arguments.clients, arguments.seconds
        ours = measure(
            "colonnade serve", ["-m", "colonnade", "serve", "--model_path", folder, "--port=0"], *work
        )
        empty = measure("an empty FastAPI route", ["-c", EMPTY], *work)
        print(f"ratio {ours / empty:.2f} (target: at least 0.5)")


if __name__ == "__main__":
    main()
