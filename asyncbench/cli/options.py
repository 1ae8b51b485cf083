"""The flags that several commands share, in groups."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from typer import Option

if TYPE_CHECKING:
    from asyncbench.outputs.base import Output


def flag(metavar: str, text: str, *names: str, default: Any = None, **more: Any) -> Any:
    """A flag that takes a value. It is named after its parameter, unless `names` are given."""
    return Option(default, *names, metavar=metavar, help=text, **more)


def switch(text: str, *names: str, default: bool = False) -> Any:
    """A flag that takes no value."""
    return Option(default, *names, help=text)


@dataclass(frozen=True)
class _OutputFlag:
    output: str
    option: Any
    settings: tuple[str, ...]


def output_flag(output: str, metavar: str, text: str, *settings: str, **more: Any) -> Any:
    """A flag whose value makes an output, which is named as "module:Class" in outputs/.

    Each of `settings` is one more argument of the class, taken from the flag NAME-SETTING.
    """
    return _OutputFlag(output, flag(metavar, text, **more), settings)


SET = flag("KEY=VALUE", "Set a spec key, as in stage.rate=200. Repeatable.", "--set")
FORCE = switch("Overwrite a result that --out already holds.", "--force")
JSON = switch("Print the result as JSON, and nothing else.", "--json")
YES = switch("Answer yes to every question.", "--yes", "-y")
SLO = flag("RULE", 'As in "p99 < 200ms". Repeatable.')
_SIMULATE = "Aim at the built-in simulator; AWS is never called."


class FlagGroup:
    """Flags that a command takes as one parameter. See `with_flag_groups`."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        for name in self.parameters():
            setattr(self, name, given[name])

    @classmethod
    def parameters(cls) -> dict[str, inspect.Parameter]:
        parameters = {}
        for group in reversed(cls.__mro__):
            for name, kind in inspect.get_annotations(group).items():
                option = getattr(cls, name)
                option = option.option if isinstance(option, _OutputFlag) else option
                parameters[name] = inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind
                )
        return parameters


class LoadFlags(FlagGroup):
    """The flags of every command that makes load."""

    set_: list[str] | None = SET
    out: Path | None = flag("DIR", "Where to save. Default: results/NAME-TIMESTAMP.")
    force: bool = FORCE
    simulate: bool = switch(_SIMULATE, "--simulate")
    json: bool = JSON
    quiet: bool = switch("Show no progress.", "--quiet", "-q")
    yes: bool = YES
    web: int | None = output_flag(
        "live:LivePageOutput", "PORT", "Serve a live page on loopback.", min=0, max=65535
    )
    prometheus: str | None = output_flag(
        "prometheus.output:from_flag", "[HOST:]PORT", "Serve /metrics, by default on loopback."
    )

    def overrides(self) -> dict[str, Any]:
        return overrides_from(self.set_)

    def outputs(self) -> "list[Output]":
        """An output for each output flag that was given."""
        outputs = []
        for name in self.parameters():
            made_by, value = getattr(type(self), name), getattr(self, name)
            if isinstance(made_by, _OutputFlag) and value is not None:
                settings = {each: getattr(self, f"{name}_{each}") for each in made_by.settings}
                make = resolve_name(f"asyncbench.outputs.{made_by.output}")
                outputs.append(make(value, **settings))
        return outputs


class DemoFlags(LoadFlags):
    simulate: bool = switch(_SIMULATE, "--simulate", default=True)


class SpecLoadFlags(LoadFlags):
    """The flags of the commands that run a user's spec."""

    ray: str | None = flag("ADDRESS", 'Load from a Ray cluster, or "auto".')
    keep: bool = switch("Do not delete what [deploy] creates.", "--keep")

    def overrides(self) -> dict[str, Any]:
        return overrides_from(self.set_, self.ray)


class ExperimentFlags(SpecLoadFlags):
    """The flags of `sweep` and `search`."""

    cooldown: str | None = flag("TIME", "Rest this long between two runs.")
    resume: bool = switch(
        "Go on with the one in --out, or else the latest in results/.", "--resume"
    )


class RunFlags(SpecLoadFlags):
    """The flags of `run` and `check` that are not spec keys."""

    csv: Path | None = output_flag(
        "locust:LocustOutput", "PREFIX", "Write Locust's CSV files.", "full_history"
    )
    csv_full_history: bool = switch(
        "Give each request name its history rows.", "--csv-full-history"
    )
    headless: bool = switch("Taken for Locust's sake; it is the default.", "--headless")
    html: Path | None = flag("FILE", "Write the HTML report here too.", "--html", hidden=True)


class SpecFlags(FlagGroup):
    """The flags of `run` and `check` that stand for spec keys."""

    endpoint_name: str | None = flag("NAME", "A SageMaker endpoint.")
    url: str | None = flag("URL", "A plain HTTP target.", "--url")
    host: str | None = flag("URL", "Locust's name for --url.", "--host", hidden=True)
    payload: Path | None = flag("FILE", "The request body.")
    content_type: str | None = flag("TYPE", "Its content type.")
    model_name: str | None = flag("NAME", "Draw from the models NAME-v{i}.tar.gz.")
    model_count: int | None = flag("N", "How many. Default: 5.")
    rate: float | None = flag("N", "Open loop: requests a second.")
    users: int | None = flag("N", "Closed loop: users at once.", "--users", "-u")
    spawn_rate: float | None = flag("N", "Users added a second.", "--spawn-rate", "-r")
    run_time: str | None = flag("TIME", "How long, as in 30s or 5m.", "--run-time", "-t")
    requests: int | None = flag("N", "End after this many in all.")
    warmup: str | None = flag("TIME", "Warm up for this long.")
    processes: str | None = flag("N", 'Workers, or "auto".')
    slo: list[str] | None = SLO
    use_case: str | None = flag("nlp|cv", "Start from the built-in multi-model ramp.")


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it: with a parameter for each flag of each of its groups."""
    own, groups = [], {}
    parameters: dict[str, inspect.Parameter] = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if FlagGroup in getattr(parameter.annotation, "__mro__", ()):
            groups[name] = parameter.annotation
            parameters |= parameter.annotation.parameters()
        else:
            own.append(name)
            parameters[name] = parameter.replace(kind=parameter.KEYWORD_ONLY)

    @wraps(command)
    def expanded(**given: Any) -> None:
        grouped = {name: group(given) for name, group in groups.items()}
        command(**{name: given[name] for name in own}, **grouped)

    expanded.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    expanded.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    return expanded


def overrides_from(assignments: list[str] | None, ray: str | None = None) -> dict[str, Any]:
    """The spec keys that --set and --ray give."""
    from asyncbench.spec.overrides import parse_assignment

    overrides: dict[str, Any] = {"cluster.ray": ray} if ray else {}
    for key, value in map(parse_assignment, assignments or ()):
        overrides.pop(key, None)  # the last word on a key also comes last in order
        overrides[key] = value
    return overrides
