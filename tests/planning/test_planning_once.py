import hashlib
import os
import sys
import tracemalloc

import pytest

from asyncbench import SpecError
from asyncbench.core.errors import naming_flags
from asyncbench.planning.planner import Planner
from asyncbench.spec.model import Spec
from tests.support.plans import plan

TENSORS = [
    {"name": "x", "shape": [2, 3], "datatype": "FP32"},
    {"name": "y", "shape": [2], "datatype": "BYTES"},
]


@pytest.fixture
def spec(tmp_path):
    def make(**tables):
        base = {"target": {"endpoint": "e"}, "stage": [{"rate": 1, "duration": 1}]}
        return Spec.from_dict(base | tables, base_dir=tmp_path)

    return make


def sent(made):
    return [body.data for request in made.requests for body in request.bodies]


def test_an_equal_spec_is_planned_once(spec):
    planner = Planner()
    assert planner.plan(spec()) is planner.plan(spec())
    bodies = [sent(planner.plan(spec(request={"json": [value]})).plan) for value in (1, 1.0, True)]
    assert bodies == [[b"[1]"], [b"[1.0]"], [b"[true]"]]


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_a_pipe_reaches_every_variant_under_any_key(spec):
    reading, writing = os.pipe()
    os.write(writing, b"a\nb\n")
    os.close(writing)
    planner = Planner()
    with open(reading, "rb"):  # noqa: PTH123
        path = f"/dev/fd/{reading}"
        whole = planner.plan(spec(request={"file": path}))
        both = planner.plan(spec(request=[{"lines": path}, {"file": path}], models={"file": path}))
    assert sent(whole.for_run()) == sent(whole.for_run()) == [b"a\nb\n"]
    assert sent(both.for_run()) == [b"a", b"b", b"a\nb\n"]
    assert both.plan.metadata.models == ("a", "b")


def test_variants_share_their_data_and_ignore_later_changes(spec, tmp_path):
    files = {"1.txt": "one", "models": "a\nb", "trace": "time,model\n0,c\n1,a", "args": "Body\nx"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    first = spec(
        request=[{"file": "*.txt"}, {"invoke_args": "args"}],
        models={"file": "models"},
        stage=[{"replay": "trace"}],
    )
    planner = Planner()
    one = planner.plan(first).plan
    for name in (*files, "2.txt"):
        (tmp_path / name).write_text("changed")
    other = planner.plan(first.with_overrides({"load.timeout": 5})).for_run()
    assert sent(other) == [b"one", b"x"]
    assert all(a.bodies is b.bodies for a, b in zip(one.requests, other.requests, strict=True))
    assert other.metadata.models is one.metadata.models
    assert other.traces[0].offsets_ns is one.traces[0].offsets_ns
    assert other.traces[0].models is one.traces[0].models
    faster = planner.plan(first.with_overrides({"stage.speed": 2, "models": None})).plan
    assert faster.traces[0].offsets_ns.tolist() == [0, 500_000_000]
    assert (one.metadata.models, one.traces[0].models.tolist()) == (("a", "b", "c"), [2, 0])
    assert (faster.metadata.models, faster.traces[0].models.tolist()) == (("c", "a"), [0, 1])


def test_saved_arguments_keep_their_models_and_secrets_in_each_variant(spec, tmp_path):
    (tmp_path / "args").write_text("Body,TargetModel,CustomAttributes\nx,b,hush\n")
    planner = Planner()
    for names in (["a", "b"], ["b"], ["c", "d"]):
        made = planner.plan(spec(request={"invoke_args": "args"}, models={"names": names})).plan
        assert made.metadata.models[made.requests[0].bodies[0].model] == "b"
        assert "hush" in made.secrets


def test_each_run_gets_a_seed_that_makes_it_again(spec):
    planned = Planner().plan(spec(request={"random": 16}))
    one, other = planned.for_run(), planned.for_run()
    assert one.seed != other.seed
    assert sent(one) != sent(other)
    assert one.metadata.spec["load"]["seed"] == one.seed
    assert one.metadata.bodies_digest == other.metadata.bodies_digest
    again = Planner().plan(Spec.from_dict(one.metadata.spec)).for_run()
    assert (again.seed, sent(again)) == (one.seed, sent(one))


def test_a_seed_gives_the_released_bodies_and_digest(spec):
    binary = {"tensors": TENSORS, "binary": True}
    requests = [{"random": 5}, {"body": "a"}, {"tensors": TENSORS}, binary, {}]
    made = Planner().plan(spec(request=requests, load={"seed": 7})).for_run()
    assert made.metadata.bodies_digest == "eed5ab3a056510a7"
    assert hashlib.sha256(b"".join(sent(made))).hexdigest()[:16] == "23970f9ad769a308"


def test_a_sweep_does_not_hold_its_seeded_bodies(spec):
    planner = Planner()
    variants = [spec(request={"random": "3MB"}, load={"seed": seed}) for seed in range(20)]
    tracemalloc.start()
    try:
        planned = list(map(planner.plan, variants))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 10_000_000
    assert len(sent(planned[0].for_run())[0]) == 3_000_000


def test_a_missing_target_names_the_argument_or_the_flag(spec):
    with pytest.raises(SpecError, match="`simulate=True`"):
        plan(spec(target=None))
    with naming_flags(), pytest.raises(SpecError, match="--simulate"):
        plan(spec(target=None))
