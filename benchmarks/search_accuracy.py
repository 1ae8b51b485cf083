"""How close `search` comes to the simulator's known capacity, from a range 40 times wide."""

import asyncbench

LATENCY_S = 0.05
CASES = [
    # workers, the low end of the range, transport
    (3, 25, "native"),
    (11, 25, "native"),
    (37, 25, "native"),
    (200, 25, "native"),  # the range ends first
    (1000, 100, "aiobotocore"),  # the generator does
]


def main() -> None:
    print("Capacity        Range     Transport   Best   Off by   Runs   Limited by")
    for workers, low, transport in CASES:
        spec = {
            "target": {"endpoint": "known", "transport": transport},
            "request": {"body": "x"},
            "stage": {"rate": low, "duration": "5s"},
            "slo": {"require": ["p90 < 150ms"]},
            "simulator": {"latency": LATENCY_S, "workers": workers},
        }
        found = asyncbench.search(
            asyncbench.Spec.from_dict(spec), max=("stage.rate", low, 40 * low), simulate=True
        )
        capacity, best = workers / LATENCY_S, found.best or 0
        print(
            f"{capacity:>8.0f}   {f'{low}..{40 * low}':>10}   {transport:>11}   {best:>4}   "
            f"{best / capacity - 1:>+6.1%}   {len(found.runs):>4}   {found.limited_by}",
            flush=True,
        )


if __name__ == "__main__":
    main()
