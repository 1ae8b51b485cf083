"""Where each request of a mix goes, by the server's own log, on both transports."""

import json
from collections import Counter

import pytest

import asyncbench as ab

VARIANT, COMPONENT = "x-amzn-sagemaker-target-variant", "x-amzn-sagemaker-inference-component"


@pytest.fixture(params=["native", "aiobotocore"])
def target(request, server):
    return {"endpoint_url": server.url, "transport": request.param}


def test_each_request_has_its_own_endpoint_variant_and_component(target, server, monkeypatch):
    monkeypatch.setenv("NEIGHBOUR", "next-door")
    requests = [
        {"name": "a", "body": "a"},
        {"name": "b", "body": "b", "variant": "green", "inference_component": "small"},
        {"name": "c", "body": "c", "endpoint": "${NEIGHBOUR}"},
    ]
    stage = {"rate": {"a": 100, "b": 200, "c": 300}, "requests": 12}
    target |= {"endpoint": "main", "variant": "blue"}
    result = ab.run(ab.Spec(target=target, request=requests, stage=stage))

    seen = Counter(
        (each.body, each.path.split("/")[2], each.headers[VARIANT], each.headers.get(COMPONENT))
        for each in server.log
    )
    assert seen == {
        (b"a", "main", "blue", None): 2,
        (b"b", "main", "green", "small"): 4,
        (b"c", "next-door", "blue", None): 6,
    }
    assert [each.ok for each in result.by_request.values()] == [2, 4, 6]


def test_requests_that_all_name_an_endpoint_need_none_in_the_target(target, server):
    requests = [{"name": name, "endpoint": name} for name in "ab"]
    stage = {"rate": {"a": 100, "b": 100}, "requests": 4}
    result = ab.run(ab.Spec(target=target, request=requests, stage=stage))

    assert sorted(each.path.split("/")[2] for each in server.log) == ["a", "a", "b", "b"]
    assert "endpoints a, b" in ab.render(result, "text")


def test_a_model_sent_in_the_body_has_no_header(target, server):
    names = ["plain", 'with "quotes"']
    result = ab.run(
        ab.Spec(
            target=target | {"endpoint": "main"},
            request={"json": {"model": "{model}"}},
            models={"names": names, "pick": "round-robin", "send_as": "body"},
            stage={"users": 1, "requests": 4},
        )
    )

    assert [json.loads(each.body)["model"] for each in server.log] == names * 2
    assert not any("model" in name for each in server.log for name in each.headers)
    assert result.total.bytes_sent == sum(each.length for each in server.log)
    assert [result.by_model[name].ok for name in names] == [2, 2]


def test_without_keep_alive_each_request_opens_a_connection(target, server):
    target |= {"endpoint": "main", "keep_alive": False}
    result = ab.run(ab.Spec(target=target, stage={"users": 2, "requests": 10}))

    assert result.total.ok == len({each.connection for each in server.log}) == 10


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        (
            {"target": {"url": "http://127.0.0.1:9"}, "request": {"variant": "a"}},
            "request.variant is set, but applies only to a SageMaker endpoint",
        ),
        ({"target": {}, "request": [{"endpoint": "a"}, {}]}, "request.1 has no endpoint"),
        (
            {"request": {"body": "x"}, "models": {"names": ["a"], "send_as": "body"}},
            "request has no {model} in the body",
        ),
        (
            {
                "request": {"inference_component": "a"},
                "models": {"names": ["a"], "send_as": "inference_component"},
            },
            "[models] draws a component",
        ),
    ],
)
def test_routing_that_cannot_work_is_refused(tables, said, refused):
    assert said in refused(**tables)
