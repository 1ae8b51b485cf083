"""Starts AWS's multi-model-server on loopback, and loads it through asyncbench's simulator.

It runs in the server's own environment. Its arguments are the asyncbench command to run. It then
holds the result against the server's access log, and ends the server.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import joblib
import psutil
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

MODELS = 10
SETTINGS = """
inference_address={address}
management_address={address}
model_store=/
default_service_handler={handler}:handle
default_workers_per_model=1
preload_model=false
decode_input_request=false
vmargs=-Xmx512m -XX:-UseContainerSupport -XX:TieredStopAtLevel=1
"""
FOLDERS = ("TMPDIR", "TEMP", "SAGEMAKER_BASE_DIR", "LOG_LOCATION", "METRICS_LOCATION")
ACCESS_LINE = re.compile(r'ACCESS_LOG - \S+ "(\w+) /models/?([^/ ?]*)\S* HTTP/1.1" (\d+)')


def write_models(folder: Path) -> None:
    model = LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True))
    for number in range(MODELS):
        (home := folder / f"iris-v{number}" / "model").mkdir(parents=True)
        joblib.dump(model, home / "model.joblib")


def free_port() -> int:
    """The server takes no port above 32,767, which is where the system would choose one."""
    for port in range(18_480, 18_580):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise SystemExit("No port from 18480 to 18579 is free.")


@contextmanager
def serving(folder: Path, log: Path) -> Iterator[str]:
    """The server's address, for as long as it runs."""
    address = f"http://127.0.0.1:{free_port()}"
    handler = shutil.copy(Path(__file__).with_name("handler.py"), folder)
    settings = folder / "mms.properties"
    settings.write_text(SETTINGS.format(address=address, handler=handler), "utf-8")
    programs = Path(sys.executable).parent
    variables = os.environ | dict.fromkeys(FOLDERS, str(folder))
    variables["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"
    variables["SAGEMAKER_MULTI_MODEL"] = "true"
    command = [programs / "multi-model-server", "--start", "--foreground"]
    command += ["--model-store", "/", "--mms-config", settings]
    with log.open("wb") as output:
        server = psutil.Popen(command, cwd=folder, env=variables, stdout=output, stderr=output)
    try:
        wait_until_ready(server, address, log)
        yield address
    finally:
        end(server)


def wait_until_ready(server: psutil.Popen, address: str, log: Path) -> None:
    direct, give_up_at = build_opener(ProxyHandler({})), time.monotonic() + 90
    while server.poll() is None and time.monotonic() < give_up_at:
        with suppress(OSError):
            direct.open(f"{address}/ping", timeout=5).close()
            return
        time.sleep(0.3)
    raise SystemExit(f"{log.read_text('utf-8')}\nmulti-model-server did not get ready.")


def end(server: psutil.Popen) -> None:
    # Java leaves its Python workers running, so they are listed before it ends.
    family = [server]
    with suppress(psutil.NoSuchProcess):
        family += server.children(recursive=True)
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    for process in psutil.wait_procs(family, timeout=10)[1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def compare(result: dict, log: str) -> bool:
    """Prints our figures beside the server's, and says whether they are the same."""
    served, loads, held, most_held = Counter(), 0, 0, 0
    for method, model, status in ACCESS_LINE.findall(log):
        if status == "200" and method == "POST" and model:
            served[model] += 1
        elif status == "200" and method in ("POST", "DELETE"):
            loads += method == "POST"
            held += 1 if method == "POST" else -1
            most_held = max(most_held, held)
    cache, calls = result["model_cache"], result["total"]["requests"]
    ours = {name: stats["ok"] for name, stats in result["by_model"].items()}
    rows = {
        "Ok calls": (result["total"]["ok"], served.total()),
        "Models with the same count": (len(ours.items() & served.items()), len(served)),
        "Models held": (cache["held"], most_held),
        "Loads": (round((cache["cold_share"] or 0) * calls), loads),
    }
    print(f"\n{'':28}{'asyncbench':>12}{'access log':>12}")
    for name, (counted, logged) in rows.items():
        print(f"{name:28}{counted!s:>12}{logged:>12}")
    return all(counted == logged for counted, logged in rows.values())


def main() -> int:
    if not shutil.which("java"):
        raise SystemExit("multi-model-server needs Java. Install a JRE, such as OpenJDK 17.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log, out = folder / "server.log", Path("results", "mms")
        write_models(folder / "models")
        with serving(folder, log) as address:
            flags = ["--simulate", "--out", out, "--force"]
            flags += ["--set", f"simulator.container={address}"]
            flags += ["--set", f"simulator.model_dir={folder}/models/{{model}}/model"]
            code = subprocess.call([*sys.argv[1:], *flags])
        if code:
            return code
        result = json.loads((out / "result.json").read_bytes())
        return 0 if compare(result, log.read_text("utf-8")) else 1


if __name__ == "__main__":
    raise SystemExit(main())
