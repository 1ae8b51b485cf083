"""[stage.models]: a mix of models that changes during a run."""

import pytest

import asyncbench as ab
from asyncbench.core.units import SECOND
from tests.support.virtual import run_virtually

OWN = {"names": ["c", "a"], "weights": [3, 1]}


def models_by_second(trial):
    seconds = range(trial.sent[-1].at // SECOND + 1)
    return [{each.model for each in trial.sent if each.at // SECOND == at} for at in seconds]


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("load", [{"rate": 400}, {"users": 2}])
def test_each_stage_draws_from_its_own_mix_or_else_the_specs(load, workers):
    stage = load | {"duration": 1}
    data = {"models": {"names": ["a", "b"]}, "stage": [stage, stage | {"models": OWN}, stage]}
    trial = run_virtually(data, workers=workers)
    assert models_by_second(trial) == [{"a", "b"}, {"a", "c"}, {"a", "b"}]
    assert list(trial.result.by_model) == ["a", "b", "c"]
    assert trial.result.by_model["c"].requests == pytest.approx(300, abs=30)


def test_the_warm_up_has_the_first_stages_mix_and_a_stage_without_one_names_no_model():
    stage = {"rate": 100, "duration": 1}
    trial = run_virtually({"warmup": {"duration": 1}, "stage": [stage | {"models": OWN}, stage]})
    assert models_by_second(trial) == [{"a", "c"}, {"a", "c"}, {None}]


def test_bodies_in_order_go_on_across_a_change_of_mix(tmp_path):
    (tmp_path / "lines").write_text("\n".join(map(str, range(5000))))
    stages = [{"users": 1, "requests": 5, "models": {"names": [name]}} for name in "ab"]
    request = {"lines": str(tmp_path / "lines"), "order": "in-order"}
    trial = run_virtually({"request": request, "stage": stages})
    assert [int(each.body) for each in trial.sent] == list(range(10))


@pytest.mark.parametrize(
    ("own", "tables", "told"),
    [
        ({"pick": "zipf"}, {}, r"stage.0.models names no models.*takes nothing from \[models\]"),
        ({"names": ["a", "a"]}, {}, "stage.0.models.names gives the name"),
        ({"names": ["a"], "cout": 3}, {}, "stage.0.models.cout is not a known key.*count"),
        (OWN | {"send_as": "body"}, {"models": OWN}, "stage.0.models.send_as.*in one way"),
        (OWN, {"target": {"endpoint": "e"}, "request": {"stream": True}}, "takes no TargetModel"),
    ],
)
def test_a_mistake_is_named_by_its_stage(own, tables, told):
    with pytest.raises(ab.SpecError, match=told):
        run_virtually({"stage": {"rate": 1, "duration": 1, "models": own}, **tables})


def test_an_override_replaces_its_rival_there_too():
    spec = ab.Spec(stage=[ab.Stage(rate=1, duration=1, models=ab.Models(names=["a"]))])
    changed = spec.with_overrides({"stage.0.models.pattern": "m{i}", "stage.0.models.count": 2})
    assert changed.stage[0].models.names is None
