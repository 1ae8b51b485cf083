"""Starts llama.cpp on loopback, loads it, holds the result against its figures, and ends it.

Its arguments are the server's program, the model's file, and the asyncbench command to run.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import asyncbench as ab

INPUT_TOKENS, PREFIX_TOKENS = 512, 384  # as in spec.toml
# One thread leaves a core for the client. Without --cache-ram, only the four slots hold prompts.
FLAGS = """
--alias smol --host 127.0.0.1 --threads 1 --threads-batch 1 --parallel 4 --ctx-size 4096
--metrics --no-webui --offline --cache-ram 0 --device none --no-op-offload
"""
DIRECT = build_opener(ProxyHandler({}))


class Claim(NamedTuple):
    name: str
    ours: float
    other: float
    holds: bool


def near(name: str, ours: float, other: float, tolerance: float = 0) -> Claim:
    return Claim(name, ours, other, abs(ours - other) <= tolerance * other)


@contextmanager
def serving(program: str, model: str) -> Iterator[str]:
    """The server's address, for as long as it runs."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    command = [program, "--model", model, "--port", str(port), *FLAGS.split()]
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, env=variables, stdout=log, stderr=log) as server,
    ):
        try:
            if not gets_ready(server, address):
                log.seek(0)
                raise SystemExit(f"{log.read()}\nllama-server did not get ready.")
            yield address
        finally:
            server.kill()


def gets_ready(server: subprocess.Popen, address: str) -> bool:
    give_up_at = time.monotonic() + 90
    while server.poll() is None and time.monotonic() < give_up_at:
        with suppress(OSError):
            DIRECT.open(f"{address}/health", timeout=5).close()
            return True
        time.sleep(0.3)
    return False


def claims(result: ab.Result) -> list[Claim]:
    counters = result.extras["scrape"]["run"]["counters"]
    total, said = result.total, result.metrics
    usage = {name: round(values.mean * values.count) for name, values in said.items()}
    # /metrics counts the warm-up too, and leaves out what the cache held.
    read = sum(each.input_tokens - each.cached_tokens for each in (total, result.warmup))
    generated = total.output_tokens + result.warmup.output_tokens
    new, shared = result.by_request["new"], result.by_request["shared"]
    cached = shared.cached_tokens / shared.ok, new.cached_tokens / new.ok
    first = shared.first_token_ms.p50, new.first_token_ms.p50
    return [
        near("Ok requests = all", total.ok, total.requests),
        near("Mean input within 3% of asked", total.input_tokens / total.ok, INPUT_TOKENS, 0.03),
        near("Input tokens = usage", total.input_tokens, usage["prompt_tokens"]),
        near("Cached tokens = usage", total.cached_tokens, usage["cached_tokens"]),
        near("Output tokens = usage", total.output_tokens, usage["completion_tokens"]),
        near("Uncached tokens = scraped", read, counters["llamacpp:prompt_tokens_total"]),
        near("Output tokens = scraped", generated, counters["llamacpp:tokens_predicted_total"]),
        near(
            "Per token within 1% of timings",
            total.per_token_ms.mean,
            said["per_token_ms"].mean,
            0.01,
        ),
        Claim("Mean cached: shared > new", *cached, cached[0] > cached[1] + PREFIX_TOKENS / 2),
        Claim("First token p50: shared < new", *first, first[0] < first[1]),
    ]


def main(program: str, model: str, *command: str) -> int:
    out = Path("results", "llm")
    with serving(program, model) as address:
        flags = ["--out", str(out), "--force", "--set", f"target.url={address}"]
        flags += ["--set", f"report.scrape={address}/metrics"]
        if code := subprocess.call([*command, *flags]):
            return code
    found = claims(ab.load_result(out))
    print()
    for name, ours, other, holds in found:
        print(f"{name:32}{ours:>10,.6g}{other:>10,.6g}  {'holds' if holds else 'DOES NOT HOLD'}")
    return 0 if all(claim.holds for claim in found) else 1


if __name__ == "__main__":
    raise SystemExit(main(*sys.argv[1:]))
