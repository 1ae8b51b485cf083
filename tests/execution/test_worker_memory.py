import psutil

import asyncbench

BODY_BYTES = 60_000_000


class WorkerMemory(asyncbench.Output):
    def __init__(self):
        self.sizes = []

    def start(self, spec):
        children = psutil.Process().children()
        [worker] = [each for each in children if "worker_main" in " ".join(each.cmdline())]
        self.sizes.append(worker.memory_info().rss)


def test_a_worker_lets_go_of_the_bodies_of_its_earlier_runs(server):
    requests = [{"body": "x"}, {"random": 1, "weight": 0}]
    stage = {"users": 1, "requests": 1}
    spec = {"target": {"url": server.url}, "request": requests, "stage": stage}
    memory = WorkerMemory()
    vary = {"request.1.random": [1, BODY_BYTES, BODY_BYTES + 1, BODY_BYTES + 2]}
    asyncbench.sweep(asyncbench.Spec.from_dict(spec), vary=vary, outputs=[memory])
    with_no_body, *others = memory.sizes
    assert len(others) == 3
    assert max(others) < with_no_body + 1.5 * BODY_BYTES
