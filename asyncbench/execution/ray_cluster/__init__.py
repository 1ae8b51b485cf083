"""Workers on a Ray cluster.

`fleet` is what the coordinator holds. It talks over pipes to `driver`, which alone calls Ray
(`connection`, `actors`, `remote_worker`). On a node, `actor` loads asyncbench and runs `resident`.
"""
