"""The library's manual, run and type-checked as a user would: against an installed wheel."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/library.md").read_text(encoding="utf-8")
PROGRAM = "\n\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
MISTAKES = [
    "ab.rnu(spec)",
    "ab.run(spec, ouputs=[])",
    "ab.run(spec, outputs=[ErrorLog])",
    "ab.sweep(spec, repaet=3)",
    "ab.Stage(rat=1)",
    'ab.Spec(stage=[{"rat": 1}])',
    "result.total.latncy_ms",
    "result.total.latency_ms.p98",
    'result.rows("by_modle")',
    'arms.rows("point")',
    'result.extras["cots"]',
    'ab.render(result, "markdwon")',
]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python in an empty project, with the wheel ahead of the source on its path."""
    site, project = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("project")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", site]
    plain = os.environ | {"ASYNCBENCH_BUILD": "plain"}  # `make test-compiled` has the other
    subprocess.run(build, cwd=ROOT, env=plain, check=True, capture_output=True)
    with zipfile.ZipFile(next(site.glob("*.whl"))) as wheel:
        wheel.extractall(site)

    def run(text, *arguments):
        (project / "program.py").write_text(text, encoding="utf-8")
        return subprocess.run(
            [sys.executable, "-m", *arguments, "program.py"],
            cwd=project,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )

    run.site = site
    return run


def test_the_manuals_examples_run(python):
    ran = python(f"{PROGRAM}\nprint(ab.__file__)", "pytest", "-s")
    assert "1 passed" in ran.stdout, ran.stdout + ran.stderr
    for said in (str(python.site), "\ninterrupted\n", "run: 0 errors in", "<testsuites"):
        assert said in ran.stdout


@pytest.mark.timeout(300)
def test_they_pass_strict_mypy_and_each_mistake_does_not(python):
    checked = python("\n".join([PROGRAM, *MISTAKES]), "mypy", "--strict")
    wrong = {int(line) for line in re.findall(r"program\.py:(\d+): error", checked.stdout)}
    first = PROGRAM.count("\n") + 2
    assert wrong == set(range(first, first + len(MISTAKES))), checked.stdout
