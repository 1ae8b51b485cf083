"""Specs built from the table classes."""

import copy
import json
import pickle
from datetime import timedelta
from pathlib import Path

import pytest

import asyncbench
from asyncbench.core.errors import SpecError
from asyncbench.spec.model import Spec
from asyncbench.spec.sections import (
    Deploy,
    Expect,
    Load,
    Models,
    RequestSpec,
    Slo,
    Stage,
    Sweep,
    Target,
    Tensor,
)

STAGE = {"users": 1, "requests": 2}
BINARY = bytes(range(256))


def problems(make, *arguments, **keys):
    with pytest.raises(SpecError) as caught:
        make(*arguments, **keys)
    return caught.value.problems


def test_classes_and_dicts_make_the_same_spec():
    spec = Spec(
        target=Target(endpoint="mme", region=None),
        request=RequestSpec(json={"inputs": None}, expect=Expect(status=200)),
        models=Models(names=("a", "b")),
        stage=[Stage(rate=(1, 5), duration=timedelta(minutes=1)), {"rate": 5, "duration": "30s"}],
        slo=Slo(require="p99 < 200ms"),
    )
    data = {
        "target": {"endpoint": "mme"},
        "request": [{"json": {"inputs": None}, "expect": {"status": [200]}}],
        "models": {"names": ["a", "b"]},
        "stage": [{"rate": [1, 5], "duration": 60}, Stage(rate=5, duration=30)],
        "slo": {"require": ["p99 < 200ms"]},
    }
    assert spec == Spec.from_dict(data) == Spec(**data) == Spec(**spec.to_dict())
    assert spec == copy.deepcopy(spec) == copy.copy(spec) == pickle.loads(pickle.dumps(spec))
    assert (spec.stage[0].rate, spec.stage[0].duration) == ((1.0, 5.0), 60.0)
    assert (spec.request[0].json_value, spec.base_dir) == ({"inputs": None}, Path.cwd())
    assert spec.stage[1] == Stage(rate=5, duration="30s")
    assert Spec(request=spec.request, stage=spec.stage).stage == spec.stage


def test_a_table_is_an_override_too():
    closed = Spec(stage=STAGE, load=Load(think=1))
    opened = closed.with_overrides({"stage": Stage(rate=2, duration=1), "slo": Slo(per="stage")})
    assert (opened.stage[0].rate, opened.load.think, opened.slo.per) == (2, (0, 0), "stage")


def test_the_constructor_names_the_same_problems_as_from_dict():
    data = {
        "stages": [],
        "stage": [{"rate": 1}, {"duration": 1}],
        "models": {},
        "load": {"seed": -1},
    }
    found = problems(Spec, **data)
    assert found == problems(Spec.from_dict, data)
    assert {problem.key: problem.code for problem in found} == {
        "load.seed": "",
        "stages": "",
        "models": "no_models",
        "stage.0": "no_end",
        "stage.1": "no_load",
    }


@pytest.mark.parametrize(
    ("table", "keys", "message"),
    [
        (Stage, {"rat": 1}, "stage.rat is not a known key. Fix: did you mean rate?"),
        (Stage, {"think": 1}, "stage.think is not a known key. Fix: think belongs under [load]"),
        (Stage, {"rate": True}, "stage.rate is true, but must be a number. Fix: set requests"),
        (Stage, {"users": 1.5}, "stage.users is 1.5, but must be a whole number. Fix: set a"),
        (Stage, {"users": [1, -1]}, "stage.users is [1, -1], but each figure must be 0 or more."),
        (Stage, {"speed": 0}, "stage.speed is 0, but must be above 0. Fix: write a number, such"),
        (Stage, {"judge": 1}, "stage.judge is 1, but must be true or false. Fix: write it in"),
        (Load, {"retries": "2"}, 'load.retries is "2", but must be a whole number.'),
        (Load, {"processes": 1e30}, "load.processes is 1e+30, but must be at most 256."),
        (
            Load,
            {"arrivals": "poison"},
            'load.arrivals is "poison", but must be one of "constant", "poisson", "gamma". '
            'Fix: did you mean "poisson"?',
        ),
        (Models, {"count": 10**6}, "models.count is 1000000, but must be at most 100,000."),
        (Models, {"names": "a"}, 'models.names is "a", but must be a list.'),
        (RequestSpec, {"weight": float("inf")}, "request.weight is inf, but must be a number."),
        (RequestSpec, {"name": 5}, "request.name is 5, but must be text. Fix: put it in quotes"),
        (RequestSpec, {"name": "\ud800"}, "request.name holds text that is not valid Unicode."),
        (RequestSpec, {"body": {"a": 1}}, "request.body is a table, but must be text or bytes."),
        (RequestSpec, {"body": {"base64": "é"}}, "request.body is a table, but must hold valid"),
        (Expect, {"status": 99}, "request.expect.status.0 is 99, but must be 200 or more."),
        (Tensor, {"name": "x", "shape": [1]}, "request.tensors.datatype is missing."),
    ],
)
def test_a_table_made_alone_checks_its_keys(table, keys, message):
    (problem,) = problems(table, **keys)
    assert str(problem).startswith(message)


def test_a_whole_float_is_a_whole_number():
    read = (
        Stage(users=10.0).users,
        Load(processes=2.0).processes,
        Deploy(memory_mb=1024.0).memory_mb,
    )
    assert repr(read) == "(10, 2, 1024)"
    assert repr(Stage(rate=10).rate) == "10.0"


def test_a_relative_path_is_resolved_by_the_spec_that_takes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here, there = tmp_path / "a.bin", tmp_path / "specs/a.bin"
    there.parent.mkdir()
    here.touch()
    there.touch()
    request = RequestSpec(file=Path("a.bin"))
    assert Spec(request=request, stage=STAGE).request[0].file == str(here)
    spec = Spec.from_dict({"request": request, "stage": STAGE}, base_dir="specs")
    assert spec.request[0].file == str(there)
    assert spec.with_overrides({"request": request}) == spec


def test_secrets_stay_out_of_reprs_and_errors():
    url = "://me:hunter2@localhost"
    request = RequestSpec(headers={"Authorization": "hunter2"}, body=b"hunter2")
    assert "hunter2" not in repr(
        Spec(target=Target(url="http" + url), request=request, stage=STAGE)
    )
    for make, keys in ((Target, {"url": "ftp" + url}), (Spec, {"target": "http" + url})):
        with pytest.raises(SpecError) as caught:
            make(**keys)
        assert "hunter2" not in f"{caught.value} {caught.value!r} {caught.value.__context__}"


def test_a_spec_error_pickles_with_what_was_sound():
    with pytest.raises(SpecError) as caught:
        Spec(stage={"rate": 5, "duration": "5x"})
    error = pickle.loads(pickle.dumps(caught.value))
    spec, damaged = error.salvaged
    assert (error.problems, spec.stage[0].rate, damaged) == (caught.value.problems, 5, {"stage.0"})


@pytest.mark.parametrize(
    "body", [BINARY, b"", b"text", "text"], ids=["all", "none", "ascii", "str"]
)
def test_a_body_keeps_its_type_through_json_and_overrides(body):
    spec = Spec(request=RequestSpec(body=body), stage=STAGE)
    assert Spec.from_dict(json.loads(json.dumps(spec.to_dict()))).request[0].body == body
    assert spec.with_overrides({"name": "other"}).request[0].body == body
    assert Spec(stage=STAGE).with_overrides({"request.body": body}) == spec
    (varied,) = Sweep(vary={"request.body": [body]}).vary["request.body"]
    assert spec.with_overrides({"request.body": varied}) == spec


def test_bytes_are_sent_and_saved_as_they_are(tmp_path):
    sent = []

    async def send(request):
        sent.append(request.body)

    asyncbench.run(Spec(request={"body": BINARY}, stage=STAGE), send=send).save(tmp_path / "out")
    assert sent == [BINARY, BINARY]
    assert Spec.from_dict(asyncbench.load_result(tmp_path / "out").spec).request[0].body == BINARY
