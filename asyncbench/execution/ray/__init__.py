"""Workers on a Ray cluster.

The coordinator holds `fleet`, which talks over pipes to `driver`. Only the driver calls Ray
(`cluster`, `actors`). On a node, `actor` loads asyncbench and runs `worker_main`.
"""
