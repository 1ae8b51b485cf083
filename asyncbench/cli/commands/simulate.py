"""`asyncbench simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from asyncbench.cli import options


def simulate(
    spec: Annotated[
        Path | None, Argument(metavar="SPEC", help="A spec whose [simulator] shapes it.")
    ] = None,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8080,
    set_: options.Set = None,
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
    data = apply_overrides(data, options.overrides_from(set_))
    shape = spec_from_data(data, base_dir=None, file=str(spec or "")).simulator

    def ready(url: str) -> None:
        print(f"Simulating the SageMaker runtime at {url}")
        print(f"Use it with AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME={url} and any keys.", flush=True)

    serve(Settings.from_spec(shape.model_dump()), port, ready)
