"""The compiled and the plain build. `make test-compiled` sets ASYNCBENCH_BUILD."""

import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import asyncbench
from asyncbench.execution.ray import actor
from asyncbench.sagemaker.job.bundle import package_zip
from tests.support.cli import COMMAND

ROOT = Path(__file__).parents[2]
BUILD = os.environ.get("ASYNCBENCH_BUILD") or "plain"


def test_the_command_and_the_result_say_which_build_ran(tmp_path):
    version = subprocess.run([*COMMAND, "--version"], capture_output=True, text=True).stdout
    assert version == f"asyncbench {asyncbench.__version__} ({BUILD})\n"
    spec = asyncbench.Spec.from_dict(
        {"stage": {"users": 2, "requests": 4}, "load": {"processes": 2}}
    )
    result = asyncbench.run(spec, simulate=True, out=tmp_path)
    assert [each.build for each in (result, *result.workers)] == [BUILD] * 3
    (tmp_path / "result.json").unlink()
    assert asyncbench.load_result(tmp_path).build == BUILD


def test_a_job_takes_the_plain_code():
    names = zipfile.ZipFile(io.BytesIO(package_zip())).namelist()
    assert "asyncbench/core/call.py" in names
    assert [name for name in names if name.endswith((".so", ".pyd", ".pyc"))] == []


def test_a_ray_node_uses_its_own_copy_only_if_that_is_the_same_code():
    own = Path(asyncbench.__file__).read_bytes()
    assert actor._is_installed({"asyncbench/__init__.py": own})
    assert not actor._is_installed({"asyncbench/__init__.py": own + b"\n"})
    assert not actor._is_installed({"asyncbench/__init__.py": own, "asyncbench/new.py": b""})


@pytest.mark.skipif(sys.platform == "win32", reason="CC does not choose the compiler there")
def test_with_no_compiler_the_wheel_is_plain_unless_it_must_be_compiled(tmp_path):
    def build(wanted):
        command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
        variables = os.environ | {"CC": "/no/compiler", "ASYNCBENCH_BUILD": wanted}
        return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)

    refused = build("compiled")
    assert (refused.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "Is a C compiler installed?" in refused.stderr
    assert build("").returncode == 0
    [wheel] = tmp_path.iterdir()
    assert wheel.name.endswith("-py3-none-any.whl")
    assert "asyncbench/core/call.py" in zipfile.ZipFile(wheel).namelist()
