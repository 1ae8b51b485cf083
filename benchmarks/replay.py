"""The time and memory that a capture takes to read and to replay, as it grows to 1 GB."""

import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson

from benchmarks.nginx import Nginx, serve_nginx
from benchmarks.rig import check, print_table, run_asyncbench

_START = datetime(2025, 3, 4, tzinfo=UTC)
_ROWS_A_SECOND = 100
_ROWS_A_FILE = 6_000
_SENT_BYTES_A_SECOND = 20_000_000
_MOST_SENT_A_SECOND = 10_000
_ANSWER = '{"predictions": [0.5]}\n'
# The size of the capture, and of each body in it.
_CASES = [(100 * 10**6, 30), (300 * 10**6, 30), (10**9, 30), (10**9, 2_000), (10**9, 1_000_000)]


def line_of(row: int, body_bytes: int) -> bytes:
    def side(mode: str, data: str) -> dict[str, str]:
        kind = {"observedContentType": "application/json", "encoding": "JSON"}
        return kind | {"mode": mode, "data": data}

    sent = side("INPUT", f"[{row}]".ljust(body_bytes))
    time = f"{_START + timedelta(seconds=row // _ROWS_A_SECOND):%Y-%m-%dT%H:%M:%SZ}"
    record = {
        "captureData": {"endpointInput": sent, "endpointOutput": side("OUTPUT", _ANSWER)},
        "eventMetadata": {"eventId": f"{row:036}", "inferenceTime": time},
        "eventVersion": "0",
    }
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)


def measure(server: Nginx, size: int, body_bytes: int) -> list[str]:
    rows = size // len(line_of(0, body_bytes))
    rate = min(_MOST_SENT_A_SECOND, _SENT_BYTES_A_SECOND / body_bytes)
    with tempfile.TemporaryDirectory() as folder:
        for first in range(0, rows, _ROWS_A_FILE):
            with Path(folder, f"{first:09}.jsonl").open("wb") as file:
                part = range(first, min(rows, first + _ROWS_A_FILE))
                file.writelines(line_of(row, body_bytes) for row in part)
        settings = {
            "target": f"{{endpoint = 'bench', endpoint_url = '{server.url('http')}'}}",
            "request.expect.captured": "true",
            "stage": f"{{replay = '{folder}', speed = {rate / _ROWS_A_SECOND}}}",
        }
        run = run_asyncbench(settings, watch_every_s=0.05)
    check(run.total["requests"] == rows, "every row has an outcome")
    check(run.total["ok"] == server.new_requests(), "nginx got what was counted, and it matched")
    load_s = run.total["duration_s"]
    sizes = [f"{size / 1e6:,.0f} MB", f"{body_bytes:,}", f"{rows:,}", f"{run.total['ok']:,}"]
    return [
        *sizes,
        f"{load_s:.0f} s",
        f"{run.seconds - load_s:.1f} s",
        f"{run.peak_megabytes:.0f} MB",
    ]


def main() -> None:
    with serve_nginx() as server:
        rows = [measure(server, *case) for case in _CASES]
    headings = ("Capture", "Body bytes", "Rows", "Ok", "Load", "All the rest", "Peak memory")
    print_table("Replaying a capture", headings, rows)


if __name__ == "__main__":
    main()
