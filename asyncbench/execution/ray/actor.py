"""The class that Ray runs on a node.

It is pickled by value and imports only the standard library, so that it can say what a node lacks.
"""

import os
import sys
import time
from importlib import abc, import_module, machinery, util
from pathlib import Path
from typing import Any

# What a worker imports, and the package that brings each.
NEEDS = {
    "aiobotocore": "aiobotocore",
    "httptools": "httptools",
    "numpy": "numpy>=2",
    "orjson": "orjson",
    "pydantic": "pydantic>=2.9",
}


class MemoryImporter(abc.MetaPathFinder, abc.SourceLoader):  # type: ignore[misc]
    """Imports from memory, so a killed worker leaves no file on its node."""

    def __init__(self, sources: dict[str, bytes]) -> None:
        self._sources = sources

    def find_spec(
        self, fullname: str, path: object = None, target: object = None
    ) -> machinery.ModuleSpec | None:
        return util.spec_from_loader(fullname, self) if self.get_filename(fullname) else None

    def get_filename(self, fullname: str) -> str:
        stem = fullname.replace(".", "/")
        files = (f"{stem}/__init__.py", f"{stem}.py")
        return next((file for file in files if file in self._sources), "")

    def get_data(self, path: str) -> bytes:
        return self._sources[path]


class AsyncbenchWorker:
    """The Ray actor. Ray calls its methods on several threads, in any order."""

    _worker: Any

    def boot(self, sources: dict[str, bytes], users_folder: str) -> list[str]:
        """Loads asyncbench and starts the worker, or returns the packages that are missing."""
        # Ray puts the driver's folder on the import path, and a `secrets.py` may lie there.
        sys.path[:] = [entry for entry in sys.path if entry != users_folder]
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        if missing := [package for name, package in NEEDS.items() if not _has(name)]:
            return missing
        if not _is_installed(sources):  # a copy that was imported here is then of another version
            for name in [name for name in sys.modules if name.partition(".")[0] == "asyncbench"]:
                del sys.modules[name]
            sys.meta_path.insert(0, MemoryImporter(sources))
        self._worker = import_module("asyncbench.execution.ray.worker_main").WorkerThread()
        return []

    def prepare(self, plan: bytes, share: bytes) -> None:
        self._worker.prepare(plan, share)

    def tell(self, command: bytes) -> None:
        self._worker.tell(command)

    def collect(self) -> Any:
        return self._worker.collect()

    def clock(self) -> int:
        return time.perf_counter_ns()


def _is_installed(sources: dict[str, bytes]) -> bool:
    """Whether this node has the very same code. If so that is used, as it may be compiled."""
    found = util.find_spec("asyncbench")
    if not (found and found.origin):
        return False
    site = Path(found.origin).parents[1]
    try:
        return all((site / name).read_bytes() == source for name, source in sources.items())
    except OSError:
        return False


def _has(name: str) -> bool:
    try:
        module = import_module(name)
    except ImportError:
        return False
    return not (name in ("numpy", "pydantic") and module.__version__.startswith("1."))
