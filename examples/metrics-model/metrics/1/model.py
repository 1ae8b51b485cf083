"""A Triton model that answers with its instance's GPU, CPU and memory use. See docs/deploy.md."""

import subprocess
import time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton

GPU_FIELDS = {
    "gpu_used_memory": "memory.used",
    "gpu_total_memory": "memory.total",
    "gpu_utilization": "utilization.gpu",
}


def gpu_figures():
    query = "--query-gpu=" + ",".join(GPU_FIELDS.values())
    text = subprocess.check_output(["nvidia-smi", query, "--format=csv,noheader,nounits"])
    gpus = [line.split(b",") for line in text.splitlines()]
    return {name: [float(gpu[at]) for gpu in gpus] for at, name in enumerate(GPU_FIELDS)}


def cpu_ticks():
    """All of them, and those spent idle or waiting for the disk."""
    ticks = [int(word) for word in Path("/proc/stat").read_bytes().split()[1:9]]
    return sum(ticks), ticks[3] + ticks[4]


def cpu_percent():
    total_before, idle_before = cpu_ticks()
    time.sleep(0.2)
    total, idle = cpu_ticks()
    return 100 * (1 - (idle - idle_before) / max(total - total_before, 1))


def memory_share():
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_bytes().splitlines())
    return 1 - int(sizes[b"MemAvailable:"]) / int(sizes[b"MemTotal:"])


class TritonPythonModel:
    def execute(self, requests):
        figures = gpu_figures()
        figures.update(cpu_utilization=[cpu_percent()], memory_utilization=[memory_share()])
        tensors = [triton.Tensor(name, np.array(row, np.float32)) for name, row in figures.items()]
        return [triton.InferenceResponse(tensors) for _ in requests]
