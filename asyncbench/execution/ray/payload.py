"""What travels to the nodes: this package, and a plan with the files that it names."""

import pickle
from pathlib import Path

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan


def package_sources() -> dict[str, bytes]:
    """The source of each module, by its path from `asyncbench/` on."""
    package = Path(__file__).resolve().parents[2]
    return {
        file.relative_to(package.parent).as_posix(): file.read_bytes()
        for file in package.rglob("*.py")
    }


def pack_plan(plan: Plan) -> bytes:
    """Pickles the plan, with the content of its CA bundle or None."""
    bundle = plan.target and plan.target.ca_bundle
    try:
        ca_pem = Path(bundle).read_bytes() if bundle else None
    except OSError as error:
        raise StartError(
            f"Cannot read the CA bundle {bundle}: {error.strerror}. "
            "Point target.ca_bundle at a PEM file."
        ) from None
    return pickle.dumps((plan, ca_pem), pickle.HIGHEST_PROTOCOL)
