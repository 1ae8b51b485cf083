"""The reasons for which the generator itself may leave a request unsent."""

MORE_WORKERS = "Raise load.processes, use a larger or quieter machine, or lower the load."

# By the code of the `dropped` outcome. Each goes on from "because the generator".
OWN_DROPS = {
    "behind": f"was over 2 s behind. {MORE_WORKERS}",
    "stopped": f"was behind when the run was stopped. {MORE_WORKERS}",
    "queued": f"kept them in its own queue until their timeout. {MORE_WORKERS}",
    "body": "waited for `body` until their timeout. Make it quicker, or lower the load.",
    "descriptors": "ran out of file descriptors. Raise the limit (ulimit -n) or load.processes.",
    "ports": "ran out of local ports. Lower load.max_in_flight, or use more machines.",
    "threads": "could start no more threads for `send`. Lower the load, or make it a coroutine.",
}
