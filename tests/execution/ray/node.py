"""One node, started as `ray.cluster_utils.Cluster` starts each of its own.

A process for each lets a node have its own clock, host name and environment.
"""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_gpus=0,
        object_store_memory=100_000_000,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
        include_log_monitor=False,
        no_monitor=True,
        **{"include_dashboard": False} | options,
    )
    node = Node(parameters, head="gcs_address" not in options, spawn_reaper=False)
    print("The node is up", flush=True)
    signal.pause()
