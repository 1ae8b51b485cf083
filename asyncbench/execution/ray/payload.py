"""What travels to the nodes: this package, and a plan with the files that it names."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from asyncbench.core.errors import StartError
from asyncbench.core.plan import Plan


def package_sources() -> dict[str, bytes]:
    """By path, from `asyncbench/` on."""
    package = Path(__file__).resolve().parents[2]
    return {
        file.relative_to(package.parent).as_posix(): file.read_bytes()
        for file in package.rglob("*.py")
    }


@dataclass(frozen=True)
class Payload:
    plan: Plan
    ca_bundle: bytes | None = None

    @classmethod
    def of(cls, plan: Plan) -> Self:
        if not (plan.target and plan.target.ca_bundle):
            return cls(plan)
        try:
            return cls(plan, Path(plan.target.ca_bundle).read_bytes())
        except OSError as error:
            raise StartError(
                f"Cannot read the CA bundle {plan.target.ca_bundle}: {error.strerror}. "
                "Point target.ca_bundle at a PEM file."
            ) from None

    @contextmanager
    def opened(self) -> Iterator[Plan]:
        """The plan, naming copies of its files that last as long as the block."""
        target = self.plan.target
        if target is None or self.ca_bundle is None:
            yield self.plan
            return
        with tempfile.TemporaryDirectory(prefix="asyncbench-") as folder:
            copy = Path(folder, "ca.pem")
            copy.write_bytes(self.ca_bundle)
            try:
                yield replace(self.plan, target=replace(target, ca_bundle=str(copy)))
            except StartError as error:
                raise StartError(str(error).replace(str(copy), str(target.ca_bundle))) from None
