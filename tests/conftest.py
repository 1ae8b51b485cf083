"""Keeps every test, and every process that it starts, away from AWS and from the user's setup."""

import atexit
import gc
import os
import shutil
import tempfile

from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.fixtures"]

for name in list(os.environ):
    if name.startswith("AWS_") or name.upper().endswith("_PROXY") or name == "REQUESTS_CA_BUNDLE":
        del os.environ[name]

# The tests start hundreds of processes, and each would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# And in each, numpy would start threads that spin for a while.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

STATE = tempfile.mkdtemp(prefix="asyncbench-state-")
atexit.register(shutil.rmtree, STATE, ignore_errors=True)

os.environ.update(
    XDG_STATE_HOME=STATE,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    BOTO_CONFIG=os.devnull,
)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Spares the garbage collector from scanning every test and module over and over."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)
