"""The output behind Locust's --html."""

from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from asyncbench.cli.options import SpecFlags
from asyncbench.core.errors import ResultError
from asyncbench.outputs.base import Caller, LoopOutput
from asyncbench.reports.formats import write_report
from asyncbench.results.files import writing
from asyncbench.results.result import Result
from asyncbench.spec.overrides import parse_value
from asyncbench.spec.values import parse_duration

if TYPE_CHECKING:
    from asyncbench.results.experiment import Experiment


class HtmlCopyOutput(LoopOutput):
    """Writes the HTML report to one more path, in which {u}, {r} and {t} stand for those flags."""

    def __init__(self, path: Path, flags: SpecFlags) -> None:
        name, seconds = str(path), None
        with suppress(ValueError):
            seconds = parse_duration(parse_value(flags.run_time or ""))
        for mark, value in {"{u}": flags.users, "{r}": flags.spawn_rate, "{t}": seconds}.items():
            if value is not None:
                name = name.replace(mark, str(value).removesuffix(".0"))
        self._path = Path(name)

    async def open(self, caller: Caller, stack: AsyncExitStack) -> None:
        """Refuses a path that cannot be written, before any load."""
        self._prompts, path = caller.prompts, self._path
        with writing(path):
            if not path.exists():
                path.touch()
                path.resolve().unlink()
            elif path.is_file() or path.is_dir():  # to open a pipe would end its reader's input
                path.open("ab").close()

    async def finish(self, outcome: "Result | Experiment") -> None:
        try:
            write_report(outcome, "html", self._path)
        except ResultError as error:  # the exit code stays the verdict's
            self._prompts.warn(str(error))
