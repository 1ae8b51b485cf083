"""The report formats, and the functions that render them.

To add a format, put its name in `Format` and write export/NAME.py, with "_" for any "-". That
module has `render_result`, `render_experiment` or `render_comparison` for each kind that it
supports. Everything heavy is imported on use, since --help imports this module.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast, get_args

from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from plotly.graph_objects import Figure
    from rich.console import RenderableType

    from asyncbench.core.plan import Plan
    from asyncbench.reports.document import Layout
    from asyncbench.results.comparison import Comparison
    from asyncbench.results.experiment import Experiment, ExperimentRun
    from asyncbench.results.model import ResultData

Format = Literal[
    "text",
    "html",
    "markdown",
    "junit",
    "csv",
    "hlog",
    "line",
    "cluster-json",
    "locust",
]
FORMATS: tuple[Format, ...] = get_args(Format)
_UNLISTED = ("notebook", "assertion")  # what results ask for through core.rendering
# These need no module in export/: a renderer draws the Document that has the layout of that name.
_RENDERERS = {"text": "terminal", "html": "html", "markdown": "markdown", "notebook": "notebook"}


def render(result: "ResultData | Experiment | Comparison", format: Format = "text") -> str:  # noqa: A002
    """A result, an experiment or a comparison as text in one of the formats."""
    from asyncbench.reports.views.documents import document_of

    kind = _kind_of(result)
    if format in _RENDERERS:
        renderer = import_module(f"asyncbench.reports.render.{_RENDERERS[format]}")
        return cast(str, renderer.draw(document_of(result, cast("Layout", format))))
    if exporter := _exporter(format, kind):
        return exporter(result)
    fix = "use one of " + ", ".join(n for n in FORMATS if n in _RENDERERS or _exporter(n, kind))
    if format not in FORMATS:
        raise SpecError(Problem("format", f"is {format!r}, which is not a report format", fix))
    if kind == "experiment":
        fix += ", or name the folder of one of its runs"
    raise SpecError(Problem("format", f"is {format!r}, which this {kind} does not have", fix))


def render_experiment_run(
    experiment: "Experiment", run: "ExperimentRun", result: "ResultData"
) -> str:
    """The page of one of an experiment's runs, which links back to the experiment's own."""
    from asyncbench.reports.render.html import render_page
    from asyncbench.reports.views.experiment import run_page

    return render_page(run_page(experiment, run, result))


def write_report(
    subject: "ResultData | Experiment | Comparison",
    format: Format,  # noqa: A002
    path: Path,
) -> None:
    """Writes the report to `path`, which for "locust" is the prefix of four files."""
    from asyncbench.results.files import write_output

    if write := _exporter(format, _kind_of(subject), "write"):
        write(subject, path)
    else:
        write_output(path, render(subject, format))


def for_terminal(subject: "ResultData | Experiment | Comparison | Plan") -> "RenderableType":
    """The "text" format, for a console to print in colour."""
    from asyncbench.reports.render.terminal import RichDocument
    from asyncbench.reports.views.documents import document_of

    return RichDocument(document_of(subject, "text"))


def plot(result: "ResultData | Experiment | Comparison") -> "Figure":
    """The charts of a result, an experiment or a comparison, as one plotly figure."""
    from asyncbench.reports.render import plotly
    from asyncbench.reports.views.documents import document_of

    _kind_of(result)
    return plotly.draw(document_of(result, "plot"))


def _exporter(name: str, kind: str, verb: str = "render") -> Callable[..., str] | None:
    if name in _RENDERERS or name not in (*FORMATS, *_UNLISTED):
        return None
    module = import_module(f"asyncbench.reports.export.{name.replace('-', '_')}")
    return getattr(module, f"{verb}_{kind}", None)


def _kind_of(subject: Any) -> str:
    """Which of the three kinds it is. Raises SpecError for anything else."""
    from asyncbench.results.comparison import Comparison
    from asyncbench.results.experiment import Experiment
    from asyncbench.results.model import ResultData

    kinds = {"result": ResultData, "experiment": Experiment, "comparison": Comparison}
    for kind, base in kinds.items():
        if isinstance(subject, base):
            return kind
    message = (
        f"has the type {type(subject).__name__}, but must be a Result, Experiment or Comparison"
    )
    fix = "open a saved one with load_result or load_experiment"
    raise SpecError(Problem("result", message, fix))
