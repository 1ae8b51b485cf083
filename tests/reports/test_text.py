import io
import re

import pytest
from rich.cells import cell_len
from rich.console import Console

from asyncbench.reports.figures import duration, number, percent
from asyncbench.reports.formats import for_terminal, render, write_report
from asyncbench.reports.views.advice import advice_for
from asyncbench.results.model import ErrorDetail
from tests.support import runs

EVERY_RUN = [
    *(runs.steady, runs.saturated, runs.crowded, runs.failing),
    *(runs.streaming, runs.many_models, runs.cluster, runs.hostile),
]


def words_after(text, start):
    """The rest of the first line that begins so."""
    line = next(line for line in map(str.strip, text.splitlines()) if line.startswith(start))
    return line.removeprefix(start).split()


def unwrapped(run):
    return " ".join(render(run.result).split())


@pytest.mark.parametrize("run", EVERY_RUN)
def test_it_fits_100_columns_and_says_that_it_is_simulated(run):
    text = render(run().result)
    assert max(map(cell_len, text.splitlines())) <= 100
    assert "Simulated" in text


def test_a_real_run_is_not_called_simulated():
    assert "imulat" not in render(runs.steady().result.model_copy(update={"simulated": False}))


def test_stages_have_their_own_rows_and_the_warm_up_is_apart():
    text = render(runs.steady().result)
    figures = ["1,000", "100", "98.0", "20", "15.0", "19.0", "19.0", "19.0"]
    assert words_after(text, "warm-up")[0] == "150"
    assert words_after(text, "stage 1") == ["100", *figures]
    assert words_after(text, "total") == figures


def test_the_verdict_and_its_reasons_and_warnings_come_last():
    result = runs.steady().result
    assert unwrapped(runs.steady()).endswith(
        "FAILED The target broke a rule. "
        "Tested: 100 requests/s for 10 s, on the simulator in place of endpoint mme-nlp, "
        "against p50 < 100ms and "
        "error_rate < 1%. Held: p50 < 100ms (15 ms). Fell short: It missed error_rate < 1%. "
        "Next: Start with the commonest error: Errors gives its likely cause and fix. "
        f"- {result.verdict.reasons[0].message} "
        f"Warning: {result.verdict.warnings[0].message}"
    )


def test_errors_are_grouped_with_their_advice():
    text = unwrapped(runs.steady())
    assert "Errors: 20, or 2% 20 throttled (400 ThrottlingException) The target is at its" in text


def test_thousands_of_models_and_their_rules_stay_short():
    text = render(runs.many_models().result)
    assert len(text.splitlines()) < 35
    assert words_after(text, "bert-v")[:4] == ["7.tar.gz", "3", "0", "3"]
    assert text.index("bert-v1999") < text.index("bert-v1998")
    assert "1 failed, 1,999 passed" in text


def test_streams_get_token_figures():
    result = runs.streaming().result
    tokens = render(result).partition("\nTokens\n")[2]
    assert words_after(tokens, "total")[0] == f"{41 * result.total.ok:,}"
    assert "Tokens" not in render(runs.steady().result)


def test_a_cluster_has_a_row_a_node_and_names_the_slow_one():
    text = render(runs.cluster().result)
    assert words_after(text, "load-1 node1")[:5] == ["1", "120", "30.0", "0", "2.00"]
    assert text.count("much slower") == 1
    assert "load-1 node2 is much slower" in text
    assert "Nodes" not in render(runs.steady().result)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "utf-8"])
def test_names_and_messages_stay_text_on_any_console(encoding):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    console = Console(file=stream, width=200, force_terminal=True, color_system=None)
    console.print(for_terminal(runs.hostile().result))
    stream.seek(0)
    text = stream.read()
    assert "[red]x[/red]" in text
    assert "\\x1b[2J" in text
    assert not {"\x1b", "\x00", "\u202e"} & set(text)
    assert ("\u6a21" if encoding == "utf-8" else "\\u6a21") in text


def test_a_narrow_terminal_loses_no_figure():
    stream = io.StringIO()
    Console(file=stream, width=80).print(for_terminal(runs.saturated().result))
    wide = render(runs.saturated().result)
    assert words_after(stream.getvalue(), "stage 5") == words_after(wide, "stage 5")


@pytest.mark.parametrize(
    ("outcome", "status", "code", "message", "advised"),
    [
        ("http_error", 400, "ValidationError", "x is not a multi-model endpoint", "[models]"),
        ("http_error", 403, "ExpiredTokenException", "", "Log in again"),
        ("http_error", 302, None, "", "redirects"),
        ("model_error", 424, "ModelError", "Your invocation timed out while", "SageMaker's limit"),
        ("not_ready", 429, "ModelNotReadyException", "", "warmup.each_model"),
        ("dropped", None, "max_in_flight", "", "load.max_in_flight"),
        ("dropped", None, "behind", "", "load.processes"),
        ("dropped", None, "body", "", "waited for `body`"),
        ("dropped", None, "descriptors", "", "ulimit -n"),
    ],
)
def test_advice_follows_the_cause(outcome, status, code, message, advised):
    fields = {"outcome": outcome, "status": status, "code": code, "message": message}
    assert advised in advice_for(ErrorDetail(**fields, count=1, by_request={}))


def test_figures_neither_hide_a_few_nor_use_exponents():
    values = (None, 0, 0.0123, 9.999, 99.96, 1234567.8)
    assert list(map(number, values)) == ["-", "0", "0.012", "10.0", "100", "1,234,568"]
    shares = (0, 1e-7, 0.00123, 0.99999, 1)
    assert list(map(percent, shares)) == ["0%", "<0.01%", "0.123%", ">99.9%", "100%"]
    assert list(map(duration, (0.25, 340, 3600))) == ["0.25 s", "5 min 40 s", "1 h"]


def test_a_pass_says_which_stages_the_rules_left_out():
    stage = [
        {"rate": 10, "duration": 1},
        {"name": "over", "rate": 20, "duration": 1, "judge": False},
    ]
    assert "The rules leave out 'over' (judge = false)" in unwrapped(runs.run({"stage": stage}))


def failing_with(failures, requests):
    left = iter(failures)
    spec = {"stage": [{"rate": requests, "duration": 1}]}
    return runs.run(spec, runs.Server(failure=lambda call: next(left, None))).result


@pytest.mark.parametrize("layout", ["text", "markdown", "html"])
@pytest.mark.parametrize(("errors", "requests", "shown"), [(15, 73, "20.5%"), (1, 811, "0.123%")])
def test_an_error_rate_is_one_figure_throughout_a_report(layout, errors, requests, shown):
    report = render(failing_with([runs.CRASH] * errors, requests), layout)
    figures = re.findall(
        rf"\b{shown.partition('.')[0]}\.\d+%", report.partition("</style>")[2] or report
    )
    assert set(figures) == {shown}


def test_model_errors_are_told_apart_by_the_containers_status(tmp_path):
    statuses = [400] + [503] * 30 + [0] * 10
    result = failing_with([runs.CRASH._replace(original_status=each) for each in statuses], 50)
    write_report(result, "locust", tmp_path / "run")
    reports = [render(result, layout) for layout in ("text", "markdown", "html")]
    for report in (*reports, result._repr_html_(), (tmp_path / "run_failures.csv").read_text()):
        shown = re.sub(r"<script.*?</script>", "", report, flags=re.DOTALL)
        assert re.findall(r"424 ModelError, original status (\d+)", shown) == ["503", "0", "400"]
