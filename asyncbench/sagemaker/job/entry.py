"""The Processing job's entry point. It is uploaded by itself, so it imports only what Python has.

Beside it lie job.json, requirements.txt, package.zip and files.zip. The results go to ../output.
"""

import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path
from typing import IO

EXIT_CODE_FILE = "exit-code.txt"
OUTPUT_MARK = "{output}"

_COULD_NOT_START = 4
_LAST_LINES_S = 5  # a process that the command left behind may hold its stderr open
_OLDEST_PYTHON = (3, 11)


def main() -> int:
    began = time.monotonic()
    inputs = Path(__file__).resolve().parent
    output = inputs.parent / "output"
    output.mkdir(exist_ok=True)
    job = json.loads((inputs / "job.json").read_text(encoding="utf-8"))
    code = _COULD_NOT_START
    message = _install(inputs)
    if not message:
        with tempfile.TemporaryDirectory() as scratch:
            seconds = job["seconds"] - (time.monotonic() - began)
            code = _run(job["command"], job["folder"], seconds, inputs, Path(scratch))
            message = f"asyncbench ended with exit code {code}.{_left_deployed(Path(scratch))}"
    print(message, flush=True)
    (output / EXIT_CODE_FILE).write_text(f"{code}\n", encoding="utf-8")
    exit_message = inputs.parents[1] / "output" / "message"
    exit_message.parent.mkdir(exist_ok=True)
    exit_message.write_text(message, encoding="utf-8")
    if code:
        _upload(output, job["bucket"], job["output_key"], job["encryption"])
    return code


def _install(inputs: Path) -> str:
    """Installs the dependencies. Returns what went wrong, or an empty string."""
    if sys.version_info < _OLDEST_PYTHON:
        return "This image's Python is older than 3.11. Choose another with --image."
    # The container is thrown away afterwards, so its own Python may as well take the packages.
    settings = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    environment = {**os.environ, **settings}
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input"]
    if subprocess.call([*pip, "-r", str(inputs / "requirements.txt")], env=environment):
        return "pip could not install asyncbench's dependencies. The job's log says why."
    importlib.invalidate_caches()
    return ""


def _run(command: "list[str]", folder: str, seconds: float, inputs: Path, scratch: Path) -> int:
    output, package, files = inputs.parent / "output", scratch / "package", scratch / "files"
    for destination in (package, files):
        with zipfile.ZipFile(inputs / f"{destination.name}.zip") as archive:
            archive.extractall(destination)
    workdir = files / folder
    workdir.mkdir(parents=True, exist_ok=True)
    uploaded = set(workdir.rglob("*"))
    arguments = [str(output) if word == OUTPUT_MARK else word for word in command]
    settings = {"PYTHONPATH": str(package), "PYTHONUTF8": "1", "XDG_STATE_HOME": str(scratch)}
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "asyncbench", *arguments],
        cwd=workdir,
        env={**os.environ, **settings},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    # Told to stop, the command saves its results and deletes what it deployed.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: child.terminate())
    deadline = threading.Timer(seconds, child.terminate)
    deadline.daemon = True
    deadline.start()
    assert child.stdout and child.stderr
    errors = (child.stderr, sys.stderr.buffer, output / "stderr.txt")
    copier = threading.Thread(target=_copy, args=errors, daemon=True)
    copier.start()
    _copy(child.stdout, sys.stdout.buffer, output / "stdout.txt")
    code = child.wait()
    copier.join(_LAST_LINES_S)
    for path in set(workdir.rglob("*")) - uploaded:
        if path.is_file():
            kept = output / path.relative_to(workdir)
            kept.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, kept)
    return code if code >= 0 else 128 - code


def _copy(printed: IO[bytes], log: IO[bytes], path: Path) -> None:
    """Passes what the command prints on to the job's log, and keeps it among the results."""
    with path.open("wb") as file:
        for line in printed:
            for each in (log, file):
                each.write(line)
                each.flush()


def _left_deployed(state: Path) -> str:
    """Names each deployment that still has a manifest, which will be lost with the container."""
    names = sorted(path.stem for path in state.glob("asyncbench/deployments/*.jsonl"))
    commands = "; ".join(f"asyncbench endpoint down {name}" for name in names)
    return f" What it deployed may still cost money. Run: {commands}" if names else ""


def _upload(output: Path, bucket: str, prefix: str, encryption: "dict[str, str]") -> None:
    """Uploads the results of a failed job, since SageMaker does not promise to keep them."""
    try:
        import botocore.session

        region = os.environ.get("AWS_REGION")
        s3 = botocore.session.get_session().create_client("s3", region_name=region)
        for path in output.rglob("*"):
            if path.is_file():
                with path.open("rb") as file:
                    key = f"{prefix}/{path.relative_to(output).as_posix()}"
                    s3.put_object(Bucket=bucket, Key=key, Body=file, **encryption)
    except Exception as error:  # The command's own exit code matters more.
        print(f"The results could not be uploaded: {error}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
