"""Makes a public call for a command, shows what it returns, and gives the exit code."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from asyncbench.cli.console import ConsoleOutput
from asyncbench.cli.folders import output_folder
from asyncbench.cli.options import LoadFlags
from asyncbench.cli.printing import print_for_people, print_json
from asyncbench.cli.process import Exit, exit_for
from asyncbench.core.errors import ResultError, StartError
from asyncbench.outputs.base import Output
from asyncbench.outputs.prompts import Prompts
from asyncbench.reports.formats import for_terminal
from asyncbench.results.experiment import Experiment, holds_experiment
from asyncbench.results.files import REPORT
from asyncbench.results.result import Result


def make_load(
    call: Callable[..., Awaitable[Result | Experiment]],
    name: str,
    flags: LoadFlags,
    *,
    outputs: Sequence[Output] = (),
    can_resume: bool = False,
) -> Exit:
    """`call` is a public call that lacks only `out`, `force`, `simulate` and `outputs`."""
    console = ConsoleOutput(quiet=flags.quiet, yes=flags.yes)
    watching = [console, *flags.outputs(), *outputs]

    async def work() -> Result | Experiment:
        try:
            outcome = await call(
                out=out, force=flags.force, simulate=flags.simulate, outputs=watching
            )
        except StartError as error:
            if so_far := getattr(error, "result", None):  # only the teardown failed
                _show(so_far, out, flags, console.prompts)
            elif can_resume and holds_experiment(out):
                error.add_note(f"The finished runs are kept. {_how_to_resume(out)}")
            raise
        _show(outcome, out, flags, console.prompts)  # here, where a signal cannot cut it short
        return outcome

    with output_folder(flags.out, name) as out:
        outcome = console.run(work)
    if isinstance(outcome, Result):
        return exit_for(outcome.verdict.status)
    if not outcome.complete:
        if can_resume and outcome.runs:
            console.prompts.say(_how_to_resume(out))
        return Exit.INTERRUPTED
    return Exit.PASSED if _found_an_answer(outcome) else Exit.FAILED


def _show(outcome: Result | Experiment, out: Path, flags: LoadFlags, prompts: Prompts) -> None:
    if isinstance(outcome, Result):
        has_figures = True
        is_saved = all(note.code != "save_failed" for note in outcome.verdict.warnings)
    else:
        has_figures = is_saved = bool(outcome.runs)
    try:
        if flags.json:
            print_json(outcome.to_dict())
        elif has_figures:
            print_for_people(for_terminal(outcome))
    except ResultError as error:  # the exit code stays the verdict's
        prompts.warn(str(error))
    if is_saved:
        prompts.say(f"Report: {out / REPORT}")


def _how_to_resume(out: Path) -> str:
    return f"To go on, give the same command with --resume --out {out}"


def _found_an_answer(experiment: Experiment) -> bool:
    if experiment.kind == "serverless":
        return bool(experiment.to_dict()["recommended_memory_mb"])
    return experiment.kind == "sweep" or experiment.best is not None
