"""Compiles the hot path into a wheel with mypyc, or leaves it plain where that cannot be done.

ASYNCBENCH_BUILD=plain skips this, and ASYNCBENCH_BUILD=compiled makes a failure an error.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HOT_PATH = (
    "core/call.py",
    "engine/closed_loop.py",
    "engine/dispatcher.py",
    "engine/open_loop.py",
    "engine/recording/logs.py",
    "engine/recording/recorder.py",
    "engine/recording/rows.py",
    "engine/scenarios/round_call.py",
    "transports/body_maker.py",
    "transports/http/connection.py",
    "transports/http/pool.py",
    "wire/encoder.py",
    "wire/eventstream.py",
    "wire/headers.py",
    "wire/layouts.py",
    "wire/readers/base.py",
    "wire/readers/choice.py",
    "wire/readers/finder.py",
    "wire/readers/plain.py",
    "wire/readers/stream.py",
    "wire/reply.py",
    "wire/sigv4.py",
    "wire/tls.py",
    "wire/tokens/counter.py",
    "wire/tokens/formats.py",
    "wire/tokens/generation.py",
    "wire/tokens/lines.py",
)
# Other packages' types are left out, so the C is the same whatever is installed beside mypy.
_MYPY_FLAGS = ("--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent")
_PROBE = "#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n"


class CompileHotPath(BuildHookInterface):
    _folder: str | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        wanted = os.environ.get("ASYNCBENCH_BUILD", "")
        if wanted not in ("", "plain", "compiled"):
            raise SystemExit(f"ASYNCBENCH_BUILD is {wanted!r}. Set it to plain or compiled.")
        if version == "editable" or wanted == "plain":  # edits would not reach compiled modules
            return
        self._folder = folder = tempfile.mkdtemp(prefix="asyncbench-build-")
        shutil.copytree(Path(self.root, "asyncbench"), Path(folder, "asyncbench"))
        command = [sys.executable, Path(self.root, "hatch_build.py"), "build_ext", "--inplace"]
        if subprocess.call(command, cwd=folder):
            shutil.rmtree(folder, ignore_errors=True)
            if wanted:
                raise SystemExit("Compiling failed, as shown above. Is a C compiler installed?")
            self.app.display_warning("Compiling failed, so this is the plain build of asyncbench.")
            return
        for file in Path(folder, "asyncbench").rglob(f"*{EXTENSION_SUFFIXES[0]}"):
            build_data["force_include"][str(file)] = file.relative_to(folder).as_posix()
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)


if __name__ == "__main__":
    from mypyc.build import mypycify
    from setuptools import Extension, setup

    # With no compiler or no headers this fails at once, and not after mypyc's long translation.
    Path("probe.c").write_text(_PROBE, "utf-8")
    setup(name="probe", packages=[], ext_modules=[Extension("probe", ["probe.c"])])
    files = [f"asyncbench/{file}" for file in HOT_PATH]
    modules = mypycify(
        ["--config-file=", *_MYPY_FLAGS, *files], group_name="asyncbench.hot_path", debug_level="0"
    )
    setup(name="asyncbench", packages=[], ext_modules=modules)
