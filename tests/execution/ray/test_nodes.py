"""Choosing nodes and dealing out the load, which needs no Ray."""

import socket

import pytest

from asyncbench import Spec, StartError
from asyncbench.execution.ray.cluster import eligible_nodes, placement
from tests.support.plans import plan


def planned(*, processes=1, simulated=False, **cluster):
    spec = {
        "target": {"url": "http://127.0.0.1:9/"},
        "load": {"processes": processes},
        "stage": [{"rate": 100, "duration": 1}],
        "cluster": {"ray": "auto", **cluster},
    }
    return plan(Spec.from_dict(spec), simulated=simulated)


def listed(host, *, cores=0, head=False, alive=True):
    resources = {"CPU": float(cores)} if cores else {}
    resources |= {"node:__internal_head__": 1.0} if head else {}
    return {"NodeID": "0" * 56, "NodeManagerHostname": host, "Alive": alive, "Resources": resources}


def dealt(nodes, plan):
    seated = placement(eligible_nodes(nodes, plan), plan)
    assert [share.worker for _, _, share in seated] == list(range(len(seated)))
    return [f"{node.host} {share.index}/{share.count}" for node, _, share in seated]


UNEVEN = [listed("a", head=True), listed("b", cores=4), listed("c", cores=8, alive=False)]


def test_auto_follows_the_cores_of_each_live_node():
    assert dealt(UNEVEN, planned(processes="auto")) == ["a 0/4", "b 1/4", "b 2/4", "b 3/4"]


def test_per_node_divides_the_whole_load_within_each_node():
    whole = planned(processes="auto", per_node=True)
    assert dealt(UNEVEN, whole) == ["a 0/1", "b 0/3", "b 1/3", "b 2/3"]


def test_neighbouring_shares_go_to_different_nodes():
    assert dealt(UNEVEN, planned(processes=2)) == ["a 0/4", "b 1/4", "a 2/4", "b 3/4"]


def test_excluding_the_only_live_node_is_explained():
    with pytest.raises(StartError, match=r"no live node besides its head.*exclude_head"):
        eligible_nodes(
            [listed("a", head=True), listed("b", alive=False)], planned(exclude_head=True)
        )


def test_the_simulator_needs_every_node_on_this_machine():
    here = listed(socket.gethostname())
    assert len(eligible_nodes([here], planned(simulated=True))) == 1
    with pytest.raises(StartError, match="Node elsewhere 00000000: not on this machine"):
        eligible_nodes([here, listed("elsewhere")], planned(simulated=True))
