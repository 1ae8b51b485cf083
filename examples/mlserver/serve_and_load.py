"""Trains three models, serves them with MLServer on loopback, and loads them with asyncbench.

It runs in MLServer's own environment. Its arguments are the asyncbench command to run.
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import joblib
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

MODELS = {
    "iris-logistic": LogisticRegression(max_iter=500),
    "iris-tree": DecisionTreeClassifier(random_state=0),
    "iris-forest": RandomForestClassifier(100, random_state=0),
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def write_models(folder: Path, port: int) -> None:
    # Left alone, MLServer listens on every interface, and its worker pool fails on newer uvloops.
    server = {
        "host": "127.0.0.1",
        "http_port": port,
        "grpc_port": free_port(),
        "metrics_endpoint": None,
        "parallel_workers": 0,
        "debug": False,
    }
    (folder / "settings.json").write_text(json.dumps(server), "utf-8")
    for name, model in MODELS.items():
        (folder / name).mkdir()
        joblib.dump(model.fit(*load_iris(return_X_y=True)), folder / name / "model.joblib")
        settings = {
            "name": name,
            "implementation": "mlserver_sklearn.SKLearnModel",
            "parameters": {"uri": "./model.joblib"},
        }
        (folder / name / "model-settings.json").write_text(json.dumps(settings), "utf-8")


def wait_until_ready(server: subprocess.Popen, port: int) -> None:
    direct, give_up_at = build_opener(ProxyHandler({})), time.monotonic() + 90
    while server.poll() is None and time.monotonic() < give_up_at:
        with suppress(OSError):
            for name in MODELS:
                direct.open(f"http://127.0.0.1:{port}/v2/models/{name}/ready", timeout=5).close()
            return
        time.sleep(0.3)
    raise SystemExit("MLServer did not get ready; its messages are above.")


def main() -> int:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder), port)
        mlserver = Path(sys.executable).with_name("mlserver")
        with subprocess.Popen([mlserver, "start", "."], cwd=folder) as server:
            try:
                wait_until_ready(server, port)
                variables = {"MLSERVER_PORT": str(port), "no_proxy": "127.0.0.1"}
                return subprocess.call(sys.argv[1:], env=os.environ | variables)
            finally:
                server.terminate()


if __name__ == "__main__":
    raise SystemExit(main())
