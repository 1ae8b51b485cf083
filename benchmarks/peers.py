"""wrk, k6, Locust and AIPerf, each on the client's core, and what each reports."""

import csv
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.rig import CLIENT_CORE, ENVIRONMENT, ROOT, check, on_core

SCRIPTS = Path(__file__).with_name("peer_scripts")
K6 = shutil.which(os.environ.get("K6", "k6"))
LOCUST = shutil.which(os.environ.get("LOCUST", str(ROOT / ".venv-locust/bin/locust")))
AIPERF = shutil.which(ROOT / ".venv-aiperf/bin/aiperf")
# Without the two --no- flags, AIPerf looks for other services.
_AIPERF_FLAGS = """
profile --model m --endpoint-type chat --streaming --use-server-token-count --no-server-metrics
--no-gpu-telemetry --ui none --workers-max 1 --record-processors 1
"""


@dataclass(frozen=True)
class Load:
    """`users` connections, flat out; or with `rate`, as near to that rate as the tool can get."""

    url: str
    body: Path
    users: int
    seconds: int
    rate: int = 0
    ca_bundle: Path | None = None
    name: str = "bench"  # of the endpoint

    @property
    def whole_url(self) -> str:
        return f"{self.url}/endpoints/{self.name}/invocations"


@dataclass(frozen=True)
class Figures:
    requests: int
    per_second: float
    p99_ms: float


def _start(command: Sequence[object], load: Load) -> subprocess.Popen[bytes]:
    variables = {
        "BENCH_URL": load.whole_url,
        "BENCH_BODY": load.body,
        "BENCH_USERS": load.users,
        "BENCH_SECONDS": load.seconds,
        "BENCH_RATE": load.rate,
        "AWS_ENDPOINT_URL": load.url,
        **({"AWS_CA_BUNDLE": load.ca_bundle} if load.ca_bundle else {}),
    }
    environment = ENVIRONMENT | {name: str(value) for name, value in variables.items()}
    pipe = subprocess.PIPE
    return subprocess.Popen(
        on_core(CLIENT_CORE, command), env=environment, stdout=pipe, stderr=pipe
    )


def _output(process: subprocess.Popen[bytes]) -> bytes:
    output, errors = process.communicate()
    check(process.returncode == 0, f"a peer failed: {errors.decode(errors='replace')[-2000:]}")
    return output


def start_wrk(load: Load) -> subprocess.Popen[bytes]:
    options = ["-t1", f"-c{load.users}", f"-d{load.seconds}s", "--timeout", "30s"]
    return _start(["wrk", *options, "-s", SCRIPTS / "wrk.lua", load.whole_url], load)


def wrk(load: Load) -> Figures:
    return Figures(**json.loads(_output(start_wrk(load)).splitlines()[-1]))


def k6(load: Load) -> Figures:
    command = [K6, "run", "--no-usage-report", "--quiet", "--address=", SCRIPTS / "k6.js"]
    return Figures(**json.loads(_output(_start(command, load)).splitlines()[-1]))


def locust(load: Load, script: str = "locustfile.py") -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        options = ["-u", load.users, "-r", load.users, "-t", load.seconds, "--csv", f"{folder}/run"]
        command = [LOCUST, "-f", SCRIPTS / script, "--headless", "--only-summary", *options]
        _output(_start(command, load))
        with Path(folder, "run_stats.csv").open(encoding="utf-8") as file:
            *_, total = csv.DictReader(file)
    return Figures(int(total["Request Count"]), float(total["Requests/s"]), float(total["99%"]))


def aiperf(
    url: str, *, users: int, requests: int, input_tokens: int, output_tokens: int
) -> dict[str, Any]:
    """Its own report of a closed loop of chat streams."""
    with tempfile.TemporaryDirectory() as folder:
        command = [AIPERF, *_AIPERF_FLAGS.split(), "--url", url, "--artifact-dir", folder]
        command += ["--tokenizer", str(ROOT / ".venv-aiperf/tokenizer")]
        command += ["--concurrency", str(users), "--request-count", str(requests)]
        command += ["--isl", str(input_tokens), "--osl", str(output_tokens)]
        subprocess.run(
            on_core(CLIENT_CORE, command),
            env=ENVIRONMENT,
            cwd=folder,
            capture_output=True,
            check=True,
        )
        report: dict[str, Any] = json.loads(Path(folder, "profile_export_aiperf.json").read_bytes())
        return report
