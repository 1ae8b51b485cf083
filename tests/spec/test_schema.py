import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from asyncbench.core import shapes
from asyncbench.core.shapes.linear import Linear
from asyncbench.spec import fields
from asyncbench.spec.model import json_schema
from asyncbench.spec.sections import Stage

ROOT = Path(__file__).parents[2]
SPECS = [
    *ROOT.glob("examples/*.toml"),
    *ROOT.glob("asyncbench/templates/*/spec.toml"),
    *ROOT.glob("tests/e2e/release/specs/*.toml"),
]


@pytest.fixture(scope="module")
def schema():
    return json.loads(json.dumps(json_schema()))


def accepts(schema, text):
    return Draft202012Validator(schema).is_valid(tomllib.loads(text))


def test_the_schema_is_valid_and_describes_every_key(schema):
    Draft202012Validator.check_schema(schema)
    assert "null" not in json.dumps(schema)
    for table in (schema, *schema["$defs"].values()):
        assert table["additionalProperties"] is False
        assert all(key["description"] for key in table["properties"].values())
    assert schema["$defs"]["Load"]["properties"]["max_in_flight"]["default"] == 10_000


def test_every_spec_in_the_project_passes(schema):
    assert len(SPECS) > 15
    assert [path for path in SPECS if not accepts(schema, path.read_text(encoding="utf-8"))] == []


@pytest.mark.parametrize(
    "text",
    [
        'stage = { users = 10.0, duration = "1H 30m" }',
        'stage = [{ rate = [1, 2.5], duration = 30 }, { rate = 0, duration = "2" }]',
        'slo = { require = "p99 < 1s", stop_if = ["errors > 5"] }',
        'target = { endpoint = "${NAME}", region = "${REGION}", url = "${URL}" }',
        'request = { random = "64KiB", headers = { A = 1, B = true }, expect.status = 200 }',
        'request = [{ body = { base64 = "/wA=" } }, { body = "text" }, { json = [1] }]',
        'load = { think = ["50ms", 1], processes = "auto" }',
        'sweep.vary = { stage.rate = [1], "load.seed" = [2] }',
    ],
)
def test_the_forms_that_people_write_pass(schema, text):
    assert accepts(schema, text)


@pytest.mark.parametrize(
    "text",
    [
        "stages = []",
        "stage.rat = 1",
        "stage = [{ rat = 1 }]",
        "stage.rate = -1",
        'stage.rate = "fast"',
        "stage.rate = []",
        "stage.users = [1, 1.5]",
        'stage.duration = "30x"',
        'load.arrivals = "poison"',
        "load.processes = 0",
        "load.retries = true",
        'request.random = "5 pounds"',
        "request.expect.status = [99]",
        'request.body = { base46 = "" }',
        "request.json_value = 1",
        "deploy.memory_mb = 1000",
        "models.skew = 51",
    ],
)
def test_a_mistake_does_not_pass(schema, text):
    assert not accepts(schema, text)


class Wave(Linear):
    matches = staticmethod(lambda value: isinstance(value, dict))
    check = staticmethod(lambda value, figure: {"wave": figure(value["wave"])})
    schema = staticmethod(lambda figure: {"type": "object", "properties": {"wave": figure}})


def test_a_new_shape_reaches_the_validator_and_the_schema(monkeypatch):
    with_wave = [*shapes.shape_classes(), Wave]
    for module in (shapes, fields):
        monkeypatch.setattr(module, "shape_classes", lambda: with_wave)
    assert Stage(rate={"wave": 5}).model_dump(mode="json")["rate"] == {"wave": 5.0}
    schema = json_schema()
    assert accepts(schema, "stage.rate.wave = 5")
    assert not accepts(schema, "stage.rate.wave = -5")
