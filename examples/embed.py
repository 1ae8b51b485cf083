"""Puts a blocking function under load, and stops at the first second that has errors."""

import asyncio
import math
from pathlib import Path

import asyncbench

CENTRES = {
    "setosa": (5.0, 3.4, 1.5, 0.2),
    "versicolor": (5.9, 2.8, 4.3, 1.3),
    "virginica": (6.6, 3.0, 5.6, 2.0),
}


def classify(row: bytes) -> str:
    """Stands in for any blocking SDK call."""
    point = [float(cell) for cell in row.split(b",")]
    return min(CENTRES, key=lambda species: math.dist(point, CENTRES[species]))


def send(request: asyncbench.Request) -> None:
    # A plain function runs on as many threads as the load needs.
    classify(request.body)


async def main() -> None:
    spec = asyncbench.load_spec(Path(__file__).with_suffix(".toml"))
    async with asyncbench.start(spec, send=send) as running:
        async for interval in running:
            print(f"{interval.t_s:4.0f} s  {interval.throughput:6.0f} a second")
            if interval.errors:
                running.stop()
    print(asyncbench.render(running.result, "text"))


if __name__ == "__main__":
    asyncio.run(main())
