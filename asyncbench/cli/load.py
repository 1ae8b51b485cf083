"""Makes a public call for a command: picks its folder, shows the outcome, gives the exit code."""

import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from asyncbench.cli.console import ConsoleOutput
from asyncbench.cli.options import LoadFlags
from asyncbench.cli.printing import print_for_people, print_json
from asyncbench.cli.process import Exit, exit_for
from asyncbench.core.errors import ResultError, StartError
from asyncbench.outputs.base import Output
from asyncbench.outputs.prompts import Prompts
from asyncbench.reports.formats import for_terminal
from asyncbench.results.experiment import Experiment, load_experiment
from asyncbench.results.failures import holds_failures
from asyncbench.results.files import EXPERIMENT, FAILURES, REPORT, read_saved
from asyncbench.results.result import Result
from asyncbench.results.saved.folders import removed_if_unused

_HOME = Path("results")


def make_load(
    call: Callable[..., Awaitable[Result | Experiment]],
    name: str,
    flags: LoadFlags,
    *,
    outputs: Sequence[Output] = (),
    can_resume: bool = False,
) -> Exit:
    """Makes a public call, which lacks only `out`, `force`, `simulate` and `outputs`."""
    console = ConsoleOutput(quiet=flags.quiet, yes=flags.yes)
    watching = [console, *flags.outputs(), *outputs]

    async def work() -> Result | Experiment:
        replaced = _experiment_start(out) if flags.force else None
        try:
            outcome = await call(
                out=out, force=flags.force, simulate=flags.simulate, outputs=watching
            )
        except StartError as error:
            if so_far := getattr(error, "result", None):
                _show(so_far, out, flags, console.prompts)
            is_unfinished = can_resume and not getattr(so_far, "complete", False)
            if is_unfinished and _experiment_start(out) not in (None, replaced):
                error.add_note(f"The finished runs are kept. {_how_to_resume(out)}")
            raise
        _show(outcome, out, flags, console.prompts)  # here, where a signal cannot cut it short
        return outcome

    with _output_folder(flags.out, name) as out:
        outcome = console.run(work)
    if isinstance(outcome, Result):
        return exit_for(outcome.verdict.status)
    if not outcome.complete:
        if can_resume and outcome.runs:
            console.prompts.say(_how_to_resume(out))
        return Exit.INTERRUPTED
    return Exit.PASSED if _found_an_answer(outcome) else Exit.FAILED


def latest_experiment(kind: str, name: str) -> Path:
    """The folder in results/ that --resume goes on with."""
    records = _HOME.glob(f"*/{EXPERIMENT}")
    for record in sorted(records, key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(ResultError):
            saved = load_experiment(record)
            if (saved.kind, saved.name) == (kind, name):
                return record.parent
    raise ResultError(
        f"There is nothing to resume: results/ holds no {kind} named {name!r}. Name its folder "
        "with --out, or leave out --resume."
    )


@contextmanager
def _output_folder(out: Path | None, name: str) -> Iterator[Path]:
    """`out`, or else a new folder in results/, which is removed again if nothing is saved."""
    if out:
        yield out
        return
    with removed_if_unused(_HOME):
        folder = _fresh_folder(name)
        try:
            yield folder
        finally:
            with suppress(OSError):
                folder.rmdir()


def _fresh_folder(name: str) -> Path:
    safe_name = re.sub(r"[^\w.-]+", "-", name)[:60].strip(".-") or "run"
    stem = f"{safe_name}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = _HOME / stem
    with suppress(OSError):  # claiming it will say why
        _HOME.mkdir(exist_ok=True)
        for number in count(2):
            # mkdir is atomic, so two runs that start in the same second get different folders.
            with suppress(FileExistsError):
                folder.mkdir()
                break
            folder = _HOME / f"{stem}-{number}"
    return folder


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
    if is_saved and isinstance(outcome, Result) and holds_failures(out / FAILURES):
        prompts.say(f"Failures: {out / FAILURES}")
    if is_saved:
        prompts.say(f"Report: {out / REPORT}")


def _experiment_start(out: Path) -> str | None:
    """When the folder's experiment began, if it holds one."""
    with suppress(ResultError):
        return str(read_saved(out / EXPERIMENT).get("started_at"))
    return None


def _how_to_resume(out: Path) -> str:
    return f"To go on, give the same command with --resume --out {out}"


def _found_an_answer(experiment: Experiment) -> bool:
    if experiment.kind == "serverless":
        return bool(experiment.to_dict()["recommended_memory_mb"])
    return experiment.kind == "sweep" or experiment.best is not None
