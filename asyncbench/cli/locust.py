"""Locust's options: each one works, or is refused with what to use in its place."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from typer.core import TyperCommand, TyperGroup

from asyncbench.core.errors import Problem, SpecError


class LocustOption(NamedTuple):
    """One of Locust's options, by all its names. A long name is also its key in a locust.conf."""

    names: str
    takes_value: bool = False
    ours: str = ""  # the flag that it stands for
    fix: str = ""  # with neither `ours` nor `fix`, it asks for what a run does anyway


_SCENARIO = (
    "write its tasks as a scenario, `async def scenario(user)`, and name that in a spec under "
    '[hooks] as scenario = "file.py:function"; see docs/locust.md. A spec needs no -f, as in '
    "`asyncbench run spec.toml`"
)
_CLUSTER = "use --processes N for this machine's cores, or --ray ADDRESS for several machines"
_CHOICE = "write a scenario for each choice, and pick it with --set hooks.scenario=file.py:function"
_LOOPBACK = "use --web PORT, which serves a live page on loopback only, and reach it through ssh -L"
_NO_LOG = "leave it out: progress and warnings go to stderr, and --quiet hides the progress"
_PLAN = "use `asyncbench check SPEC`, which prints the plan"
_OPTIONS = (
    LocustOption("--host -H", True, ours="--host"),
    LocustOption("--users -u", True, ours="--users"),
    LocustOption("--spawn-rate -r", True, ours="--spawn-rate"),
    LocustOption("--run-time -t", True, ours="--run-time"),
    LocustOption("--processes", True, ours="--processes"),
    LocustOption("--csv", True, ours="--csv"),
    LocustOption("--csv-full-history", ours="--csv-full-history"),
    LocustOption("--html", True, ours="--html"),
    LocustOption("--json", ours="--json"),
    LocustOption("--only-summary", ours="--quiet"),
    LocustOption("--web-port -P", True, ours="--web"),
    LocustOption("--headless --autostart --print-stats --skip-log-setup --skip-log"),
    LocustOption("--autoquit", True),
    LocustOption("--locustfile -f", True, fix=_SCENARIO),
    LocustOption(
        "--config", True, fix="run `asyncbench check FILE` to see what matches each of its settings"
    ),
    LocustOption("--master --worker --enable-rebalancing", fix=_CLUSTER),
    LocustOption("--master-host --master-port", True, fix=_CLUSTER),
    LocustOption("--master-bind-host --master-bind-port", True, fix=_CLUSTER),
    LocustOption("--expect-workers --expect-workers-max-wait", True, fix=_CLUSTER),
    LocustOption(
        "--reset-stats",
        fix="use --warmup TIME, as in --warmup 30s, whose requests are left out of the figures",
    ),
    LocustOption(
        "--stop-timeout -s",
        True,
        fix="leave it out: requests in flight at the end are waited for, up to load.timeout",
    ),
    LocustOption(
        "--exit-code-on-error",
        True,
        fix='use --slo "errors == 0" to exit with 1 after any failure, or --slo '
        '"error_rate <= 100%" to let failures pass',
    ),
    LocustOption("--tags -T --exclude-tags -E", True, fix=_CHOICE),
    LocustOption("--class-picker", fix=_CHOICE),
    LocustOption("--config-users", True, fix="use --set KEY=VALUE, as in --set load.think=1s"),
    LocustOption("--equal-weights", fix="use --set request.weight=1"),
    LocustOption("--list -l --show-task-ratio --show-task-ratio-json", fix=_PLAN),
    LocustOption("--json-file", True, fix="use --json > FILE, or read result.json in --out DIR"),
    LocustOption("--loglevel -L", True, fix=_NO_LOG),
    LocustOption("--logfile", True, fix="use 2> FILE, since progress and warnings go to stderr"),
    LocustOption("--web-host --web-base-path --web-auth --tls-cert --tls-key", True, fix=_LOOPBACK),
    LocustOption("--web-login --headful", fix=_LOOPBACK),
    LocustOption(
        "--profile",
        True,
        fix="use --set name=NAME to label the run, or --set target.profile=NAME for an AWS profile",
    ),
    LocustOption("--otel", fix="leave it out; `asyncbench report DIR` exports a run's figures"),
    LocustOption("-V", fix="use `asyncbench --version`"),
)
_BY_NAME = {name: option for option in _OPTIONS for name in option.names.split()}
# Only a number or a time is repeated from a file, since any other value may hold a secret.
_HARMLESS = re.compile(r"-?[\d.]{1,8}|(\d{1,6}[hms]){1,3}")
_PLACEHOLDERS = {"--host": "URL", "--csv": "PREFIX", "--html": "FILE", "--run-time": "TIME"}


class LocustCommand(TyperCommand):
    """A command that takes Locust's options too, without listing them in --help."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words, problems = _translated(args, self)
        if problems and not set(words) & set(ctx.help_option_names):
            raise SpecError(problems)
        return super().parse_args(ctx, words)


class LocustGroup(TyperGroup):
    """The top level, which answers a command line that has no command, as Locust's have none."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        run = self.commands["run"]
        name = _split(args[0])[0] if args else ""
        if name in _BY_NAME or name in _own_flags(run):
            fix = "put `run` before the options, as in `asyncbench run -H URL -u 10 -t 30s`"
            missing = [] if name == "-V" else [Problem("", "The command is missing", fix)]
            raise SpecError(missing + _translated(args, run)[1])
        return super().parse_args(ctx, args)


def _own_flags(command: Any) -> dict[str, bool]:
    """Whether each of the command's flags takes a value."""
    return {
        name: not parameter.is_flag
        for parameter in command.params
        for name in parameter.opts
        if name.startswith("-")
    }


def _split(word: str) -> tuple[str, str | None]:
    """The option's name, and any value joined to it, as in --host=URL, -HURL or -H=URL."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return name, value if equals else None
    return word[:2], word[2:].removeprefix("=") if word[2:] else None


def _translated(args: Sequence[str], command: Any) -> tuple[list[str], list[Problem]]:
    """The command line in the command's own flags, and a problem for each option that has none."""
    own = _own_flags(command)
    words: list[str] = []
    refused: dict[str, str] = {}
    rest = iter(args)
    for word in rest:
        name, value = _split(word)
        option = _BY_NAME.get(name)
        if word == "--":
            words += [word, *rest]
        elif option and option.fix and name not in own:
            refused[name] = option.fix
        elif option and option.takes_value:
            value = next(rest, None) if value is None else value
            if value is None:
                raise SpecError(Problem(name, "has no value", "put one after it"))
            words += [option.ours, value] if option.ours else []
        elif option and value is None:
            words += [option.ours] if option.ours else []
        else:
            words.append(word)
            # A flag's value may look like an option.
            if own.get(word) and (value := next(rest, None)) is not None:
                words.append(value)
    message = "is one of Locust's options that asyncbench does not have"
    return words, [Problem(name, message, fix) for name, fix in refused.items()]


def matching_flags(settings: Mapping[str, str]) -> Iterator[str]:
    """Lines that say what to use for each setting of a locust.conf."""
    flags, others, unknown = [], [], 0
    for key, value in settings.items():
        name = f"--{key.replace('_', '-')}"
        option = _BY_NAME.get(name)
        if option is None:
            unknown += 1  # not named: a line that is no setting may be a secret
        elif not option.takes_value and value.lower() in ("false", "no", "off", "0"):
            continue
        elif option.fix:
            others.append(f"  {key}: {option.fix}")
        elif not option.ours:
            others.append(f"  {key}: not needed")
        elif option.takes_value:
            is_shown = _HARMLESS.fullmatch(value)
            flags += [option.ours, value if is_shown else _PLACEHOLDERS.get(option.ours, "N")]
        else:
            flags.append(option.ours)
    if flags:
        yield f"  As flags: asyncbench run {' '.join(flags)}"
    yield from others
    if unknown:
        yield f"  Settings that are not Locust's own ({unknown}): see `asyncbench run --help`"
