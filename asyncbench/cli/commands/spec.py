"""The commands that help to write a spec: `init`, `check`, `schema` and `simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from asyncbench.cli.commands.run import SpecPath
from asyncbench.cli.options import SET, RunFlags, SpecFlags, flag, overrides_from, switch
from asyncbench.cli.process import Exit
from asyncbench.core.errors import Problem, SpecError

if TYPE_CHECKING:
    from asyncbench.api.specs import Finding, Probe

_SHOWN_CHARACTERS = 2000


def init(
    template: Annotated[
        str,
        Argument(
            metavar="TEMPLATE",
            help="multi-model, slo-gate, chat, llm-stream, http, replay or embed.",
        ),
    ] = "multi-model",
    force: bool = switch("Overwrite files that are there.", "--force"),
) -> None:
    """Write a commented spec.toml and its payload here."""
    from asyncbench.spec.loading import TEMPLATES, template_files

    files = template_files(template)
    if not force and (taken := [name for name in files if Path(name).exists()]):
        fix = "move it, run this in another folder, or overwrite it with --force"
        raise SpecError(Problem(name, "is already here", fix) for name in taken)
    for name, content in files.items():
        try:
            Path(name).write_bytes(content)
        except OSError as error:
            fix = "run this in a folder that you can write to"
            raise SpecError(Problem(name, f"cannot be written: {error.strerror}", fix)) from error
    print(f"Wrote {', '.join(files)}:\n  {TEMPLATES[template]}")
    command = "python run.py" if "run.py" in files else "asyncbench run spec.toml --simulate"
    print(f"Try it without AWS: {command}")


def check(
    *,
    path: SpecPath = None,
    aws: bool = switch("Ask AWS what would go wrong. It only reads.", "--aws"),
    probe: bool = switch("Send one request and show the reply.", "--probe"),
    keys: SpecFlags,
    flags: RunFlags,
) -> None:
    """Validate a spec and print its plan.

    It takes the flags of `run`, so that a command line can be previewed. Those that choose a
    run's output, such as --out and --json, do nothing here.
    """
    import asyncio

    from asyncbench.api.specs import check_aws, check_spec, probe_target
    from asyncbench.cli.console import with_console
    from asyncbench.cli.flags import spec_from_flags
    from asyncbench.cli.printing import print_for_people
    from asyncbench.reports.formats import for_terminal

    planned = check_spec(spec_from_flags(path, keys, flags.overrides()), simulate=flags.simulate)
    print_for_people(for_terminal(planned.plan))
    if aws:
        findings = with_console(lambda prompts: check_aws(planned))
        _show_findings(findings)
        if any(each.status == "problem" for each in findings):
            raise typer.Exit(Exit.COULD_NOT_START)
    if probe:
        raise typer.Exit(_show_probe(asyncio.run(probe_target(planned))))


def _show_findings(findings: list["Finding"]) -> None:
    from asyncbench.reports.figures import counted, printable

    print("\nIn AWS")
    for each in findings:
        print(printable(f"  {each.status:<12} {each.subject}: {each.text}"))
    statuses = [each.status for each in findings]
    problems, unchecked = statuses.count("problem"), statuses.count("not checked")
    summary = counted(problems, "problem") if problems else "No problem found"
    print(f"{summary}, and {unchecked} not checked." if unchecked else f"{summary}.")


def _show_probe(probe: "Probe") -> Exit:
    from asyncbench.reports.figures import printable

    failure = probe.failure
    facts = [failure.outcome.value if failure else "ok", f"{probe.took_ms:,.1f} ms"]
    if probe.status:
        facts.append(f"status {probe.status}")
    facts.append(f"{probe.received:,} bytes")
    if probe.tokens:
        facts.append(f"{probe.tokens:,} tokens")
    lines = ["", f"Probe of {probe.model or probe.request}: {', '.join(facts)}"]
    lines += [f"  {line}" for line in probe.text[:_SHOWN_CHARACTERS].splitlines() if line]
    if len(probe.text) > _SHOWN_CHARACTERS:
        lines.append("  ...")
    if failure:
        lines += [f"{failure.code or failure.outcome}: {failure.message[:500]}", failure.refusal]
    print("\n".join(map(printable, lines)).rstrip())
    if not failure:
        return Exit.PASSED
    return Exit.COULD_NOT_START if failure.refusal else Exit.FAILED


def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from asyncbench.cli.printing import print_json
    from asyncbench.spec.model import json_schema

    print_json(json_schema(), indent=True)


def simulate(
    spec: Annotated[
        Path | None, Argument(metavar="SPEC", help="A spec whose [simulator] shapes it.")
    ] = None,
    port: int = flag("N", "0 picks a free one.", default=8080, min=0, max=65535),
    set_: list[str] | None = SET,
) -> None:
    """Serve the simulated SageMaker runtime on loopback."""
    from asyncbench.api.specs import spec_from_data
    from asyncbench.simulator.server import serve
    from asyncbench.simulator.settings import Settings
    from asyncbench.spec.loading import read_spec_data
    from asyncbench.spec.overrides import apply_overrides

    data = {"simulator": read_spec_data(spec).get("simulator", {})} if spec else {}
    # Only [simulator] matters here, but a spec is not valid without a stage.
    data["stage"] = [{"rate": 1, "duration": 1}]
    data = apply_overrides(data, overrides_from(set_))
    shape = spec_from_data(data, base_dir=None, file=str(spec or "")).simulator

    def ready(url: str) -> None:
        print(f"Simulating the SageMaker runtime at {url}")
        if shape.container:
            print(f"It forwards each call to {shape.container}")
        print(f"Use it with AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME={url} and any keys.", flush=True)

    serve(Settings.from_spec(shape.model_dump()), port, ready)
