import shutil
from pathlib import Path

import pytest

from asyncbench.sagemaker.deploy.manifest import Manifest, Resource

NAME = "asyncbench-bert-0a1b2c3d"
FORMAT_1 = Path(__file__).parent / "format-1" / f"{NAME}.jsonl"
RESOURCES = [
    Resource("object", "s3://team-models/mme/bért-v0.tar.gz"),
    Resource("model", NAME),
    Resource("endpoint-config", NAME),
    Resource("endpoint", NAME),
]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state" / "asyncbench" / "deployments"


@pytest.fixture
def saved(folder):
    folder.mkdir(parents=True)
    return Path(shutil.copy(FORMAT_1, folder))


def test_a_format_1_manifest_is_found_and_read_whole(saved):
    [manifest] = Manifest.read_all()
    assert manifest == Manifest(NAME, "eu-west-1", "team", "123456789012", RESOURCES)
    assert not manifest.is_in_use()
    assert saved.read_bytes() == FORMAT_1.read_bytes()


def test_a_manifest_is_written_in_format_1_and_leaves_no_file_behind(folder):
    manifest = Manifest(NAME, "eu-west-1", "team", "123456789012")
    for resource in RESOURCES:
        manifest.add([resource])
    assert manifest.path.read_bytes().splitlines() == FORMAT_1.read_bytes().splitlines()
    manifest.erase()
    assert not list(folder.iterdir())


def test_a_flock_on_the_manifest_itself_means_that_it_is_in_use(saved):
    fcntl = pytest.importorskip("fcntl")
    with saved.open("ab") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert Manifest.read(NAME).is_in_use()
    assert not Manifest.read(NAME).is_in_use()
