"""What every command that makes load has around it: signals, views, and questions."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar

import orjson
from rich.console import Console, RenderableType

from asyncbench.api.client import Setup, StopToken, open_runner
from asyncbench.cli.options import LoadOptions
from asyncbench.cli.process import SIGNALS, interrupt
from asyncbench.cli.progress import ProgressView
from asyncbench.cli.quota import quota_question
from asyncbench.core.errors import Note, ResultError, StartError
from asyncbench.core.plan import Plan
from asyncbench.outputs.prompts import Prompts
from asyncbench.planning.planner import plan as make_plan
from asyncbench.reports.figures import printable
from asyncbench.reports.render.terminal import WIDTH
from asyncbench.results.model import Progress
from asyncbench.sagemaker.polling import Stopped
from asyncbench.sagemaker.runner import SageMakerRunner
from asyncbench.spec.model import Spec

if TYPE_CHECKING:
    from asyncbench.outputs.live import LivePage


T = TypeVar("T")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and a run would lose its results for want of a reader."""
        self.quiet = True


def open_console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    return _Console(stderr=stderr, highlight=False, width=None if stream.isatty() else WIDTH)


def print_for_people(renderable: RenderableType) -> None:
    with _explaining_failure():
        open_console().print(renderable)


def write_stdout(content: bytes) -> None:
    """For programs: UTF-8 and the line ends as given, whatever the platform."""
    with _explaining_failure():
        sys.stdout.flush()
        unwritten = memoryview(content)
        while unwritten:  # under PYTHONUNBUFFERED, a write may take only a part
            unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]
        sys.stdout.buffer.flush()


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        pass  # the reader has seen enough
    except OSError as error:
        raise ResultError(
            f"Cannot write to stdout: {error.strerror}. Send it elsewhere."
        ) from error


class Session:
    runner: SageMakerRunner

    def __init__(self, options: LoadOptions) -> None:
        self.options = options
        self.stop_token = StopToken()
        self.prompts = Prompts(self.say, self._to_stderr, self._agrees, self._before_deploying)
        self.plan_hooks: list[Callable[[Plan], None]] = []
        self._stderr = open_console(stderr=True)
        self._view = ProgressView(self._stderr)
        self._page: LivePage | None = None
        self._has_asked = self._has_planned = False
        self._warned: set[Note] = set()

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """`self.runner` is ready while `work` runs."""
        return asyncio.run(self._run(work))

    def say(self, text: str) -> None:
        """Progress, which --quiet silences."""
        if not self.options.quiet:
            self._to_stderr(text)

    def warn(self, text: str) -> None:
        self._to_stderr(f"Warning: {text}")

    def confirm(self, question: str) -> bool:
        """Without a terminal, or with --yes, the answer is yes."""
        if not self._may_ask():
            return True
        self._view.close()
        self._to_stderr(question)
        print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
        try:
            with SIGNALS.calling(interrupt):
                return sys.stdin.readline().strip().lower() in ("y", "yes")
        except KeyboardInterrupt:
            self.stop_token.request()
            return False

    def show(self, summary: RenderableType, document: Callable[[], dict[str, Any]]) -> None:
        """The command's result, on stdout: for people, or with --json for programs."""
        self._view.close()
        try:
            if self.options.json:
                write_stdout(orjson.dumps(document(), option=orjson.OPT_APPEND_NEWLINE))
            else:
                print_for_people(summary)
        except ResultError as error:  # the exit code is the verdict's
            self.warn(str(error))

    async def finish_page(self, html: Callable[[], str]) -> None:
        if self._page:
            await self._page.finish(html())

    async def _run(self, work: Callable[[], Awaitable[T]]) -> T:
        loop = asyncio.get_running_loop()
        setup = Setup(
            simulate=self.options.simulate,
            only_children=True,
            stop_token=self.stop_token,
            watchers=[self._watch],
            on_plan=self._planned,
            on_start=self._starting,
            prompts=self.prompts,
            keep=self.options.keep,
        )
        async with AsyncExitStack() as stack:
            stack.enter_context(SIGNALS.calling(lambda: loop.call_soon_threadsafe(self._stop)))
            stack.callback(self._view.close)
            if self.options.web is not None:
                from asyncbench.outputs.live import LivePage

                self._page = await stack.enter_async_context(LivePage(self.options.web, self._stop))
                self._to_stderr(f"Live page: {self._page.url}")
            self.runner = await stack.enter_async_context(open_runner(setup))
            return await work()

    def _stop(self) -> None:
        if not self.stop_token.requested.is_set():
            in_flight = " Requests in flight get 5 s; Ctrl-C again cancels them."
            self.say("Stopping." + in_flight * self._has_planned)
        elif hasattr(self, "runner"):
            self.runner.pool.remind()
        self.stop_token.request()

    def _may_ask(self) -> bool:
        return bool(not self.options.yes and sys.stdin and sys.stdin.isatty())

    def _agrees(self, intent: str) -> bool:
        if not self._may_ask():
            self.say(intent)
        agreed = self.confirm(intent)
        if self.stop_token.requested.is_set():
            raise Stopped
        return agreed

    def _before_deploying(self, spec: Spec) -> None:
        if self._may_ask():
            self._ask_about_quota(make_plan(spec))

    def _planned(self, plan: Plan) -> None:
        self._has_planned = True
        self._ask_about_quota(plan)
        for hook in self.plan_hooks:
            hook(plan)

    def _ask_about_quota(self, plan: Plan) -> None:
        if not self._has_asked and (question := quota_question(plan)):
            self._has_asked = True
            if not self.confirm(question) and not self.stop_token.requested.is_set():
                raise StartError("Nothing was sent, since the answer was no.")

    def _starting(self, warnings: Sequence[Note]) -> None:
        for note in warnings:
            if note not in self._warned:
                self._warned.add(note)
                self.warn(note.message)

    def _watch(self, progress: Progress) -> None:
        if not self.options.quiet:
            with suppress(OSError):  # nor must a terminal that has gone end the run
                self._view.update(progress)
        if self._page:
            self._page.update(progress)

    def _to_stderr(self, text: str) -> None:
        with suppress(OSError):
            for line in text.splitlines():
                self._stderr.print(printable(line), markup=False, emoji=False, soft_wrap=True)
