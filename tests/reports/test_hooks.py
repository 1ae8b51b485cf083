"""Scenarios, tags, metrics and kept failures in a run's reports, and in `check`."""

import csv
import io
from xml.etree import ElementTree

import pytest

import asyncbench as ab
from asyncbench import render
from asyncbench.api.specs import check_spec
from asyncbench.outputs.locust import LocustOutput
from asyncbench.reports.document import Chart, Code, DataTable, as_cell
from asyncbench.reports.export.csv import render_table
from asyncbench.reports.figures import amount
from asyncbench.reports.formats import write_report
from asyncbench.reports.render import terminal
from asyncbench.reports.saturation import find_saturation
from asyncbench.reports.views import plan, run
from asyncbench.reports.views.advice import advice_for
from asyncbench.results.experiment import Experiment, ExperimentRun
from asyncbench.results.model import ErrorDetail
from tests.reports import hooked
from tests.support import runs
from tests.support.cli import asyncbench


def tables(result, layout):
    blocks = run.document(result, layout).blocks()
    return {block.title: block for block in blocks if isinstance(block, DataTable)}


def texts(table):
    return [[as_cell(cell).text for cell in row] for row in table.rows]


@pytest.mark.parametrize("layout", ["text", "markdown", "notebook", "html"])
def test_each_layout_has_the_three_tables(layout):
    found = tables(hooked.talked(), layout)
    [scenarios], [tag] = texts(found["Scenarios"]), texts(found["Tag: cache"])
    assert [scenarios[0], *scenarios[2:5]] == ["10", "2", "20%", "0"]
    assert [tag[0], tag[1], tag[4]] == ["hit", "10", "2"]
    assert found["Tag: cache"].note == "10 requests had no such tag."
    assert texts(found["Metrics"]) == [["size", "10", "0", "4.50", "4", "8", "9", "9"]]


def test_a_run_with_no_hooks_has_none_of_them():
    assert not {"Scenarios", "Metrics"} & set(tables(runs.steady().result, "html"))


def test_the_stage_table_says_what_its_rate_is_of():
    stages = tables(hooked.talked(), "text")["Stages"]
    assert stages.headings[1:3] == ("Scenarios/s", "Requests")
    assert texts(stages)[0][1:3] == ["50", "20"]


def test_calls_made_after_the_last_stage_are_not_left_to_pass_for_overload():
    result = runs.steady().result.model_copy(update={"scenarios": hooked.scenarios_of([100])})
    assert run.findings(result) == []
    [found] = run.findings(result.model_copy(update={"drain_s": 8.0}))
    assert found.startswith("Scenarios went on for 8 s after the last stage.")


def test_a_summary_keeps_the_busiest_tags_and_metrics():
    result = hooked.talked()
    stats = result.by_tag["cache"]["hit"]
    values = {f"v{at}": stats.model_copy(update={"requests": at}) for at in range(30)}
    metrics = {f"m{at}": hooked.metric_of([1] * at) for at in range(1, 21)}
    result = result.model_copy(update={"by_tag": {"k": values}, "metrics": metrics})
    summary, page = tables(result, "text"), tables(result, "html")
    assert [row[0] for row in texts(summary["Tag: k"])] == [f"v{at}" for at in range(29, 17, -1)]
    assert [row[0] for row in texts(summary["Metrics"])] == [f"m{at}" for at in range(20, 8, -1)]
    assert (len(page["Tag: k"].rows), len(page["Metrics"].rows)) == (30, 20)


def test_a_metric_keeps_its_digits_at_any_size():
    values = (None, 0, 3, 0.000001, 0.0000123, 0.0456, 0.5, 1234.5, 5e8, 1.234e9, 1e12)
    assert " ".join(map(amount, values)) == (
        "- 0 3 0.000001 0.0000123 0.0456 0.50 1,234 500,000,000 1.23e9 1e12"
    )


def test_the_page_has_tracebacks_and_the_kept_failures():
    result = hooked.hostile()
    blocks = run.document(result, "html").blocks()
    [traceback] = [each for each in blocks if isinstance(each, Code) and "KeyError" in each.title]
    assert "hooked.py" in traceback.text
    kept = tables(result, "html")["Failed requests"]
    row = dict(zip(kept.headings, texts(kept)[0], strict=True))
    assert row["Request id"] == row["Model"] == result.failures[0].request_id
    assert row["Start of the reply"] == runs.HOSTILE_MESSAGE
    assert "failures.jsonl" in render(result)


def hostile_subjects():
    result = hooked.hostile()
    sweep = Experiment.begin("sweep", "talk", {}, simulated=False)
    sweep.runs = [ExperimentRun.of(result, {"stage.rate": 50})]
    return result, sweep, ab.compare(result, result)


@pytest.mark.parametrize("at", range(3))
def test_text_from_servers_stays_text(at):
    subject = hostile_subjects()[at]
    text, markdown = render(subject), render(subject, "markdown")
    pages = render(subject, "html"), subject._repr_html_()
    assert "[bold]" in text
    assert r"\<img src=x onerror=alert(1)\> \[bold\]a\|b\_" in markdown
    assert "<img" not in markdown.replace(r"\<", "")
    for page in pages:
        assert "&lt;img src=x" in page
        assert not any(tag in page for tag in ("<img", "<script>alert", "<b>\\n"))
    for report in (text, markdown, *pages):
        assert "\\x1b" in report
        assert not set(report) & set("\x1b\x00\u202e")


def test_no_cell_of_a_csv_is_a_formula(tmp_path):
    result, sweep, _ = hostile_subjects()
    names = ("by_tag", "metrics", "failures", "by_request", "error_details", "rules")
    files = [render(sweep, "csv"), *(render_table(result, name) for name in names)]
    write_report(result, "locust", tmp_path / "l")
    files += [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()]
    cells = [cell for file in files for row in csv.reader(io.StringIO(file)) for cell in row]
    assert sum(cell.startswith("'=1+1") for cell in cells) >= 10
    assert not [cell for cell in cells if cell.startswith("=") or "\n=" in cell or "\x1b" in cell]


def test_junit_names_a_scenarios_requests():
    cases = ElementTree.fromstring(render(hooked.hostile(), "junit")).iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases}
    assert failed["errors < 1 [open]"] is False
    assert failed[f"errors < 1 [{runs.HOSTILE_NAME}]"] is True


def test_locusts_files_take_names_as_they_come(tmp_path):
    spec = ab.Spec.from_dict(hooked.SPEC | {"stage": {"rate": 10, "duration": 1.2}})
    live = LocustOutput(tmp_path / "l", full_history=True)
    result = ab.run(spec, send=hooked.answer, scenario=hooked.talk(), outputs=[live])
    assert "output_failed" not in [note.code for note in result.verdict.warnings]
    result.spec["target"] = {"url": "http://127.0.0.1:9"}
    write_report(result, "locust", tmp_path / "url")

    def rows(name):
        with (tmp_path / name).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    counts = [(row["Name"], row["Request Count"]) for row in rows("l_stats.csv")]
    assert counts == [("open", "12"), ("turn", "12"), ("Aggregated", "24")]
    assert [row["Type"] for row in rows("url_stats.csv")] == ["HTTP", "HTTP", ""]
    [raised] = rows("l_exceptions.csv")
    assert raised["Traceback"].splitlines()[0] == "Traceback (most recent call last):"


def test_a_scenario_that_makes_no_call_has_every_report(tmp_path):
    async def idle(user):
        await user.think(0.001)

    result = ab.run(ab.Spec.from_dict(hooked.SPEC), send=hooked.answer, scenario=idle)
    for name in ("text", "html", "markdown", "junit", "csv", "hlog", "line", "locust"):
        write_report(result, name, tmp_path / name)
    assert texts(tables(result, "text")["Scenarios"])[0][0] == "10"


def test_stages_of_scenarios_are_placed_by_their_rate_and_not_by_their_calls():
    plain = runs.saturated().result
    stages = [stage.model_copy(update={"rate": stage.rate / 5}) for stage in plain.stages]
    stages[-1].offered = 60  # as when scenarios give up at their first failure
    result = plain.model_copy(update={"stages": stages, "scenarios": hooked.scenarios_of([100])})
    found = find_saturation(result)
    assert found.load == 50
    assert "'stage 4'" in found.sentence
    assert "of 250 calls/s" in found.sentence
    charts = [each for each in run.document(result, "html").blocks() if isinstance(each, Chart)]
    [chart] = [each for each in charts if each.title == "Throughput by stage"]
    assert (chart.x.label, chart.xs) == ("Offered load (scenarios/s)", [10, 20, 30, 50, 60])


@pytest.mark.parametrize(
    ("outcome", "code", "advised"),
    [
        ("bad_response", "expect", "expect.status or expect.contains"),
        ("bad_response", "expect.matches", "change expect.matches"),
        ("bad_response", "expect.json", "needs a reply in JSON"),
        ("bad_response", "expect.json.a[0:1]", "another value at that path"),
        ("bad_response", "encoding", "Accept-Encoding"),
        ("bad_response", "reply_size", "a smaller one"),
        ("bad_response", "chat.py:14", "check at chat.py:14"),
        ("exception", "stuck", "user.think"),
    ],
)
def test_advice_follows_the_code_and_not_a_quoted_reply(outcome, code, advised):
    fields = {"outcome": outcome, "status": 200, "code": code}
    error = ErrorDetail(**fields, message="insufficient memory", count=1, by_request={})
    assert advised in advice_for(error)


HOOKS = """
async def talk(user):
    (await user.invoke(json=1, name="one")).record("size", 3)
def look(response):
    response.fail("no")
async def send(request): ...
"""


def checked(folder, text):
    (folder / "h.py").write_text(HOOKS, encoding="utf-8")
    (folder / "s.toml").write_text(f"stage = {{ rate = 10, duration = 3 }}\n{text}", "utf-8")
    planned = check_spec(ab.load_spec(folder / "s.toml"), simulate=False)
    return [
        " ".join(line.split()) for line in terminal.draw(plan.document(planned.plan)).split("\n")
    ]


def test_check_lists_hooks_and_expectations_without_their_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "a-long-secret-value")
    lines = checked(
        tmp_path,
        """
        target.endpoint = "x"
        hooks = { scenario = "h.py:talk", on_response = "h.py:look" }
        report.group_by = ["x-cache"]
        request.expect = { contains = "${API_TOKEN}", json = { score = { min = 0 } } }
        """,
    )
    assert "Hook scenario: talk in h.py, line 2" in lines
    assert "Hook on_response: look in h.py, line 4" in lines
    assert "Group by x-cache" in lines
    assert 'Expect contains "${API_TOKEN}"; score = {"min": 0}' in lines
    assert "Stage Load Lasts Scenarios Judged" in lines
    assert "stage 1 10 scenarios/s 3 s 30 yes" in lines


def test_check_names_a_send_hook_as_the_target(tmp_path):
    assert "Target whatever the send hook calls" in checked(tmp_path, 'hooks.send = "h.py:send"')


def test_the_command_points_to_the_failures_and_gives_tables(tmp_path):
    checked(
        tmp_path,
        'hooks = { send = "h.py:send", scenario = "h.py:talk", on_response = "h.py:look" }',
    )
    done = asyncbench("run", "s.toml", "--set", "stage.duration=0.3", "--out", "o", cwd=tmp_path)
    assert "Failures: o/failures.jsonl" in done.stderr.replace("\\", "/")
    table = asyncbench("report", "o", "--table", "metrics", cwd=tmp_path).stdout
    assert table.splitlines()[1].startswith("size,3,3.0,")
    refused = asyncbench("report", "o", "--table", "metrics", "--format", "html", cwd=tmp_path)
    assert (refused.returncode, refused.stdout) == (2, "")
