"""What mypy makes of a user's program, and that the TypedDicts match the classes."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import get_type_hints

import pytest

from asyncbench.spec import sections
from asyncbench.spec.validation import keys_of

TABLES = "Target RequestSpec Expect Tensor Models Stage Warmup Load Slo Report Simulator Cluster"
TABLES += " Deploy Sweep"
HEAD = f"""\
from datetime import timedelta
from pathlib import Path
from typing import Any, assert_type
from asyncbench.spec.model import Spec
from asyncbench.spec.sections import {", ".join(TABLES.split())}
spec = Spec(stage=Stage(rate=1, duration=1))
loose: dict[str, Any] = {{}}
stages: list[Stage] = []
numbers: list[int] = []
counts: dict[str, int] = {{}}
"""
GOOD = """\
Spec(target=Target(endpoint="mme"), request=RequestSpec(json={"inputs": "hello"}))
Spec(models=Models(pattern="m{i}", count=50), slo=Slo(require=["p99 < 200ms"]))
Spec(stage=stages, request=[RequestSpec(), {"body": b"x"}, loose], warmup=None)
Spec(stage={"rate": 1, "duration": "1s"}, load={"arrivals": "poisson"}, target=loose)
Spec(stage=[{"rate": rate, "duration": 1} for rate in numbers], request=spec.request)
Spec(request={"expect": {"status": 200}, "tensors": [Tensor(**loose)]})
Spec(**spec.to_dict())
Spec.from_dict({"stage": stages}).with_overrides({"load": Load()})
Stage(rate=(1, 2.5), duration=timedelta(seconds=1)), Stage(users=numbers, duration="1s")
Stage(replay=Path("a.csv")), Stage(rate=spec.stage[0].rate), Warmup(duration=0, each_model=1)
RequestSpec(body=b"x", headers=counts, expect=Expect(status=numbers)), RequestSpec(random="1MB")
RequestSpec(body={"base64": ""}, tensors=[{"name": "x", "shape": (1,), "datatype": "FP32"}])
Models(names=("a",), weights=numbers), Load(think=["1s", 2], processes="auto"), Slo(require="a")
Report(samples=True), Simulator(latency=(0, "1s")), Cluster(ray="auto")
Deploy(memory_mb=numbers[0], environment=counts), Sweep(vary={"stage.rate": numbers})
assert_type(spec.stage[0].duration, float | None)
Rate = float | tuple[float, ...]
assert_type(spec.stage[0].rate, Rate | dict[str, Rate] | None)
assert_type(spec.stage[0].users, int | tuple[int, ...] | None)
assert_type(spec.stage, list[Stage])
assert_type(spec.request[0].body, str | bytes | None)
assert_type(spec.request[0].json_value, Any)
assert_type(spec.slo.require, list[str])
assert_type(spec.load.think, tuple[float, float])
assert_type(spec.target, Target | None)
"""
BAD = """\
Spec(stages=stages)
spec.stagee
spec.stage[0].rat
Stage(rate="fast")
Stage(users=1.5)
Stage(judge="no")
Stage(100)
Load(arrivals="poison")
Models(pick="zip")
Tensor(name="x", shape=[1])
Tensor(name="x", shape=[1], datatype="FP33")
RequestSpec(json_value=1)
RequestSpec(body=5)
RequestSpec(expect={"statsu": 200})
Spec(stage=[{"rat": 1}])
Spec(stage={"rate": "fast"})
Spec(load={"arrivals": "poison"})
Spec(request={"expect": {"statsu": 200}})
Spec(target=Load())
Spec(stage=[Warmup()])
""" + "".join(f"{name}(misspelt=1)\n" for name in TABLES.split())


@pytest.mark.parametrize("plugins", ["", "plugins = pydantic.mypy"], ids=["plain", "plugin"])
def test_mypy_refuses_every_bad_line_and_no_good_one(tmp_path, plugins):
    program = HEAD + GOOD + BAD
    (tmp_path / "program.py").write_text(program, encoding="utf-8")
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\n{plugins}\n", encoding="utf-8")
    # mypy treats a package on PYTHONPATH as an installed one.
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "mypy", "--cache-dir", os.devnull, "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    numbers = re.findall(r"^program\.py:(\d+): error", done.stdout, re.MULTILINE)
    refused = {program.splitlines()[int(number) - 1] for number in numbers}
    assert refused == set(BAD.splitlines()), done.stdout + done.stderr


@pytest.mark.parametrize("name", [*TABLES.split(), "SpecRoot"])
def test_each_typed_dict_has_the_keys_of_its_class(name):
    table = getattr(sections, name)
    typed = getattr(sections, re.sub("(?<=.)(Spec|Root)$", "", name) + "Dict")
    assert get_type_hints(typed).keys() == keys_of(table).keys()
    required = {key for key, field in table.model_fields.items() if field.is_required()}
    assert typed.__required_keys__ == required
