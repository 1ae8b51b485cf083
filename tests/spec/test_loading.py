import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asyncbench.api.specs import load_spec
from asyncbench.core.errors import SpecError
from asyncbench.spec.fields import checked_shape
from asyncbench.spec.loading import TEMPLATES, template_files
from asyncbench.spec.model import Spec
from asyncbench.spec.overrides import apply_overrides, parse_assignment
from asyncbench.spec.problems import BadValue
from asyncbench.spec.validation import keys_of
from asyncbench.spec.values import parse_duration, parse_metric, parse_rule, parse_size
from tests.support.plans import plan

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.toml"))
STAGE = {"rate": 1, "duration": 1}
DEPLOY = {"model": "m", "memory_mb": 1024}


def test_every_problem_is_named_at_once_and_only_once():
    data = {
        "load": {"timeot": 1},
        "request": {"file": "nowhere.json"},
        "stage": [
            {"rate": -1, "duration": "5x"},
            {"rate": float("nan"), "duration": 1, "requests": 1},
        ],
    }
    with pytest.raises(SpecError) as caught:
        Spec.from_dict(data)
    keys = [
        "load.timeot",
        "request.file",
        "stage.0.duration",
        "stage.0.rate",
        "stage.1",
        "stage.1.rate",
    ]
    assert sorted(problem.key for problem in caught.value.problems) == keys
    assert "did you mean timeout?" in str(caught.value)


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ({"target": None}, "no endpoint or url"),
        ({"stage": [STAGE, {"users": 1, "duration": 1}]}, "mixes an open loop"),
        ({"stage": [{"rate": [0, 5], "requests": 5}]}, "steady load"),
        ({"stage": [STAGE] * 1001}, "limit is 1,000"),
        ({"load": {"think": 1}}, "closed loop"),
        ({"request": {"headers": {"A": "b\r\nC: d"}}}, "line break"),
        ({"models": {"names": ["a\nb"]}}, "line break"),
        ({"models": {"pattern": "{i:999999999}", "count": 2}}, "must hold {i}"),
        ({"models": {"names": ["a"]}, "request": {"stream": True}}, "no TargetModel"),
        ({"request": {"file": "*.png"}}, "matches no file"),
        ({"request": {"file": "."}}, "is a folder"),
        ({"request": {"body": "a", "unique": "@@"}}, "missing from the body"),
        (
            {"request": {"tensors": [{"name": "x", "shape": [10**6] * 2, "datatype": "FP32"}]}},
            "limit",
        ),
        ({"target": {"url": "http://127.0.0.1/{model}"}}, "no model to put there"),
        ({"target": {"endpoint": "${NOT_SET_ANYWHERE}"}}, "which is not set"),
        ({"target": None, "deploy": DEPLOY | {"memory_mb": 1000}}, "1024, 2048"),
        ({"target": None, "deploy": DEPLOY | {"copies_of": "s3://b/k"}}, "serverless"),
        ({"sweep": {"vary": {"stage": {"rat": [1]}}}}, "did you mean rate?"),
        (
            {"load": {"processes": 2}, "options": {"functions": {"send": print}}},
            "only in this process",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_cause(refused, tables, words):
    assert words in refused(**tables)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_spec_from_windows_in_an_awkward_folder(tmp_path, encoding):
    folder = tmp_path / "mes tests [é]"
    folder.mkdir()
    (folder / "a.bin").write_bytes(b"\xef\xbb\xbf\r\n")
    text = '[request]\r\nfile = "*.bin"\r\n[[stage]]\r\nrate = 5\r\nduration = "1m"\r\n'
    (folder / "ramp.toml").write_bytes(text.encode(encoding))
    made = plan(load_spec(folder / "ramp.toml"), simulated=True)
    assert (made.metadata.name, made.metadata.phases[0].duration_ns) == ("ramp", 60 * 10**9)
    assert made.requests[0].bodies[0].data == b"\xef\xbb\xbf\r\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("name = \u201ca\u201d", "smart quotes"),
        ("a = 30s", "in quotes"),
        ("a = " + "[" * 5000, "nested"),
    ],
    ids=["quotes", "bare", "deep"],
)
def test_bad_toml_says_what_to_do(tmp_path, text, words):
    (tmp_path / "s.toml").write_text(text, encoding="utf-8")
    with pytest.raises(SpecError, match=words):
        load_spec(tmp_path / "s.toml")


KEYS = [f"{name}.{key}" for name, table in keys_of(Spec).items() for key in keys_of(table)]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary() | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from([*KEYS, *keys_of(Spec)]), VALUES, max_size=3))
def test_parsing_raises_nothing_but_spec_error(overrides):
    with contextlib.suppress(SpecError):
        spec = Spec.from_dict(apply_overrides({"stage": [STAGE]}, overrides))
        assert Spec.from_dict(spec.to_dict()) == spec


def test_overrides_replace_their_rivals():
    data = {"stage": [{"users": 1, "spawn_rate": 1, "duration": 1}] * 2, "request": {"body": "a"}}
    texts = ["stage.rate=200", "stage.0.requests=5", "request.file=a b.json"]
    assert apply_overrides(data, dict(map(parse_assignment, texts))) == {
        "stage": [{"rate": 200, "requests": 5}, {"rate": 200, "duration": 1}],
        "request": [{"file": "a b.json"}],
    }


def test_a_change_of_loop_drops_the_other_loops_settings_unless_they_are_given_with_it():
    closed = {
        "stage": [{"users": 1, "duration": 1}] * 2,
        "load": {"think": 1, "seed": 7},
        "warmup": {"users": 2, "requests_per_user": 3},
    }
    opened = apply_overrides(closed, {"stage.rate": 5})
    assert (opened["load"], opened["warmup"]) == ({"seed": 7}, {"requests": 3})
    for kept in ({"stage.users": 5}, {"stage.0.rate": 5}, {"stage.rate": 5, "load.think": 1}):
        assert apply_overrides(closed, kept)["load"] == closed["load"]
    poisson = apply_overrides(opened, {"load.arrivals": "poisson"})
    assert apply_overrides(poisson, {"stage.users": 5})["load"] == {"seed": 7}


def test_values_and_rules():
    assert [parse_duration(text) for text in ("250ms", "1h30m", "2")] == [0.25, 5400, 2]
    assert [parse_size(text) for text in ("64KiB", "1.5MB")] == [65536, 1_500_000]
    rule = parse_rule("first_token.p99.5 <= 1.5s")
    assert (rule.metric, rule.percentile, rule.op, rule.limit) == ("first_token", 99.5, "<=", 1500)
    assert (parse_rule("throttled < 0.1%").limit, parse_rule("slow<1%").share) == (0.001, True)


def test_a_metric_or_a_shape_can_be_read_alone():
    metric = parse_metric("first_token.p99.5")
    assert (metric.metric, metric.percentile, metric.op, metric.limit) == (
        "first_token",
        99.5,
        "<",
        0,
    )
    assert [parse_metric(name).metric for name in ("bytes_sent", "lag.count")] == [
        "bytes_sent",
        "lag",
    ]
    with pytest.raises(BadValue, match="did you mean throughput"):
        parse_metric("thruput")
    assert checked_shape([10, 20]).ends == (10, 20)
    with pytest.raises(BadValue, match="each figure must be 0 or more"):
        checked_shape([10, -1])


@pytest.mark.parametrize("text", ["p99 < 200", "p999 < 1s", "error_rate < 5", "ok > 1s", "p99"])
def test_nonsense_rules_are_refused(text):
    with pytest.raises(ValueError):
        parse_rule(text)


@pytest.mark.parametrize("name", TEMPLATES)
def test_templates_plan_without_warnings(tmp_path, name):
    for file, content in template_files(name).items():
        (tmp_path / file).write_bytes(content)
    assert plan(load_spec(tmp_path / "spec.toml"), simulated=True).metadata.warnings == ()


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_plan_the_same_from_their_saved_spec(path):
    first = plan(load_spec(path), simulated=True)
    again = plan(Spec.from_dict(first.metadata.spec), simulated=True)
    assert (again.metadata, again.requests) == (first.metadata, first.requests)
