"""The tables of a language model's run, and of its good requests."""

from asyncbench.reports.cells import count, figure, ms, share
from asyncbench.reports.document import DataTable, Quantity
from asyncbench.reports.figures import clipped, number
from asyncbench.reports.views.tables.stats import by_stage
from asyncbench.results.model import FullStats, ResultData

_REASONS_SHOWN = 4


def token_tables(result: ResultData) -> list[DataTable]:
    total = result.total
    if not total.output_tokens and not total.first_chunk_ms.count:
        return []
    return [_speed_table(result), *_length_table(result)]


def _speed_table(result: ResultData) -> DataTable:
    total = result.total
    first = "token" if total.first_token_ms.count else "chunk"
    has_times, has_gaps = total.first_chunk_ms.count or first == "token", total.token_gap_ms.count

    def cells(stats: FullStats) -> list[Quantity]:
        waits = stats.first_token_ms if first == "token" else stats.first_chunk_ms
        times = [waits.p50, waits.p90, waits.p99, stats.per_token_ms.p50, stats.per_token_ms.p99]
        times += [stats.token_gap_ms.max] if has_gaps else []
        rate = figure(stats.tokens_per_s, "tokens/s")
        return [count(stats.output_tokens or 0), rate, *map(ms, times if has_times else ())]

    headings, note = ["Stage", "Tokens", "Tokens/s"], ""
    if has_times:
        headings += ["First p50", "First p90", "First p99", "Per token p50", "Per token p99"]
        note = f"Times are in ms: to the first {first}, and per token after it."
    if has_gaps:
        headings.append("Gap max")
        note += f" Of all the gaps between tokens, the p99 is {number(total.token_gap_ms.p99)}."
    answer = total.first_answer_ms
    if answer.count and answer.mean != total.first_token_ms.mean:
        note += f" After any reasoning, the answer began at {number(answer.p50)} (p50)."
    if (
        total.first_chunk_ms.count
        and (never := total.first_token_ms.count - answer.count)
        and has_gaps
    ):
        note += f" Streams that ended before their reasoning did: {never:,}."
    return DataTable("Tokens", note, headings, by_stage(result, cells))


def _length_table(result: ResultData) -> list[DataTable]:
    total = result.total
    if total.mean_input_tokens is None:
        return []
    has_cached = total.cached_tokens is not None

    def cells(stats: FullStats) -> list[Quantity]:
        means = [figure(n, "tokens") for n in (stats.mean_input_tokens, stats.mean_output_tokens)]
        cached = (stats.cached_tokens or 0) / stats.input_tokens if stats.input_tokens else None
        rate = figure(stats.input_tokens_per_s, "tokens/s")
        return [*means, rate, *([share(cached)] if has_cached else [])]

    headings = ["Stage", "Input", "Output", "Input/s", *(["Cached"] if has_cached else [])]
    note = "Mean tokens of an ok request, by the server's count."
    if reasons := list((total.finish_reasons or {}).items()):
        listed = (f"{clipped(reason, 30)} {times:,}" for reason, times in reasons[:_REASONS_SHOWN])
        more = ", and more" if reasons[_REASONS_SHOWN:] else ""
        note += f" Finish reasons: {', '.join(listed)}{more}."
    return [DataTable("Lengths", note, headings, by_stage(result, cells))]


def good_limits(result: ResultData) -> list[str]:
    return list(map(str, (result.spec.get("slo") or {}).get("good") or ()))


def good_table(result: ResultData) -> list[DataTable]:
    limits = good_limits(result)
    is_judged = any(each.rule.lower().startswith("good") for each in result.verdict.rules)
    if not (limits or is_judged):
        return []

    def cells(stats: FullStats) -> list[Quantity]:
        return [count(stats.requests), share(stats.good_rate), figure(stats.goodput, "good/s")]

    note = "A request is good if it was ok" + (f", with {' and '.join(limits)}" if limits else "")
    headings = ("Stage", "Requests", "Good", "Goodput/s")
    return [DataTable("Good requests", f"{note}.", headings, by_stage(result, cells))]
