"""How many tokens a second asyncbench and AIPerf can follow, and what long prompts cost."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mean, median

from benchmarks import peers
from benchmarks.rig import REPEATS, Run, check, print_table, run_asyncbench
from benchmarks.servers import Served, serve

_USERS = (50, 100, 150, 200, 300, 400, 600, 800, 1200, 1600, 2400, 3200, 4800, 6400)
_REQUESTS_PER_USER, _INPUT_TOKENS, _OUTPUT_TOKENS = 3, 32, 200
_TOLERANCE = 0.05
_GOOD = '["first_token < 500ms", "first_answer < 500ms", "per_token < 25ms", "token_gap < 250ms"]'


@dataclass(frozen=True)
class Reported:
    """What a tool says of a run, in ms."""

    per_token_mean: float
    per_token_p50: float
    first_token_p50: float
    output_tokens: int


@dataclass(frozen=True)
class Step:
    users: int
    tokens_per_s: float  # by the server's log
    per_token_error: float  # of the mean or the median, whichever is further off
    first_token_late_ms: float

    def row(self, tool: str) -> list[object]:
        late = f"{self.first_token_late_ms:,.0f} ms"
        return [tool, self.users, f"{self.tokens_per_s:,.0f}", f"{self.per_token_error:+.1%}", late]


def run_chat(server: Served, input_tokens: int, output_tokens: int, stage: str) -> Run:
    settings = {
        "target.url": f'"{server.url}"',
        "request.chat": f"{{input_tokens = {input_tokens}, output_tokens = {output_tokens}}}",
        "stage": f"[{{{stage}}}]",
        "slo.good": _GOOD,
    }
    return run_asyncbench(settings)


def with_asyncbench(server: Served, users: int) -> Reported:
    stage = f"users = {users}, requests = {users * _REQUESTS_PER_USER}"
    total = run_chat(server, _INPUT_TOKENS, _OUTPUT_TOKENS, stage).total
    check(
        total["token_gap_ms"]["count"] == total["output_tokens"] - total["ok"], "gaps are missing"
    )
    per_token, first_token = total["per_token_ms"], total["first_token_ms"]
    return Reported(per_token["mean"], per_token["p50"], first_token["p50"], total["output_tokens"])


def with_aiperf(server: Served, users: int) -> Reported:
    report = peers.aiperf(
        server.url,
        users=users,
        requests=users * _REQUESTS_PER_USER,
        input_tokens=_INPUT_TOKENS,
        output_tokens=_OUTPUT_TOKENS,
    )
    per_token, first_token = report["inter_token_latency"], report["time_to_first_token"]
    tokens = round(report["total_osl"]["avg"])
    return Reported(per_token["avg"], per_token["p50"], first_token["p50"], tokens)


def measure(tool: Callable[[Served, int], Reported], users: int) -> Step:
    with serve("chatting") as server:
        reported = tool(server, users)
    wanted = users * _REQUESTS_PER_USER * _OUTPUT_TOKENS
    check(reported.output_tokens == wanted, f"{reported.output_tokens} tokens of {wanted}")
    per_token = [seconds * 1000 for seconds in server.log["per_token"]]
    errors = reported.per_token_mean / mean(per_token), reported.per_token_p50 / median(per_token)
    # The seconds in which the load only begins or ends are left out.
    by_second = server.log["tokens_by_second"]
    full = [tokens for tokens in by_second if tokens > max(by_second) / 10][1:-1]
    late_ms = reported.first_token_p50 - median(server.log["first_token"]) * 1000
    return Step(users, mean(full), max((ratio - 1 for ratio in errors), key=abs), late_ms)


def compare_tools() -> None:
    """The tools take turns at each step, and each goes on until it is too far off twice."""
    tools = {"asyncbench": with_asyncbench, "AIPerf": with_aiperf}
    followed, misses, rows = dict.fromkeys(tools, 0.0), dict.fromkeys(tools, 0), []
    for users in _USERS:
        for name in [name for name in tools if misses[name] < 2]:
            step = measure(tools[name], users)
            rows.append(step.row(name))
            if abs(step.per_token_error) < _TOLERANCE:
                followed[name] = max(followed[name], step.tokens_per_s)
            else:
                misses[name] += 1
    headings = ("Tool", "Streams", "Tokens/s", "Per token is off by", "First token p50 is late by")
    print_table("On one core", headings, sorted(rows, key=lambda row: str(row[0])))
    ours, theirs = followed.values()
    ratio = f": {ours / theirs:.1f} x" if theirs else ""
    print(f"\nWithin 5%, asyncbench followed {ours:,.0f} a second and AIPerf {theirs:,.0f}{ratio}")


def long_prompts() -> None:
    rows = []
    for _ in range(REPEATS):
        with serve("chatting") as server:
            run = run_chat(server, 8000, 10, "rate = 100, duration = 10")
        total, lag = run.total, run.total["lag_ms"]
        counted = total["input_tokens"] + run.result["warmup"]["input_tokens"]
        check(counted == server.log["input_tokens"], "the server counted other input tokens")
        busy = f"{run.result['workers'][0]['busy']:.0%}"
        length = f"{total['input_tokens'] / total['ok']:,.0f}"
        rows.append([total["ok"], length, f"{lag['p50']:.2f} ms", f"{lag['p99']:.2f} ms", busy])
    headings = ("Ok", "Mean input tokens", "Lag p50", "Lag p99", "Busy")
    print_table("Prompts of 8,000 tokens at 100 a second", headings, rows)


def main() -> None:
    if not peers.AIPERF:
        raise SystemExit("AIPerf is not installed. `make bench ONLY=chat` installs it.")
    compare_tools()
    long_prompts()


if __name__ == "__main__":
    main()
