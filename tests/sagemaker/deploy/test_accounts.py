"""Nothing is taken to be gone because it was looked for in the wrong place."""

import pytest

import asyncbench
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker.deploy import inventory
from asyncbench.sagemaker.deploy.manifest import Manifest
from tests.sagemaker.account import IMAGE, ROLE, client, notebook_spec
from tests.sagemaker.fake_aws import Refusal
from tests.support.server import Server

SPEC = notebook_spec(
    deploy={"image": IMAGE, "role": ROLE, "instance_type": "ml.m5.large"}, models=None
)


async def kept():
    async with asyncbench.deploy(SPEC, keep=True) as endpoint:
        return endpoint.name


def without_sts(operation):
    if operation == "GetCallerIdentity":
        raise Refusal("ServiceUnavailable", "down", 503)


@pytest.fixture
def other_key(moto_url, account):
    role = {"RoleArn": "arn:aws:iam::999999999999:role/other", "RoleSessionName": "other"}
    return client("sts", moto_url).assume_role(**role)["Credentials"]["AccessKeyId"]


async def assert_kept_and_listed(name, account, reason):
    with pytest.raises(asyncbench.LeftBehind, match=reason) as caught:
        await inventory.take_down([name], Prompts())
    assert {each.resource for each in caught.value.leftovers} == account.added()
    assert set(Manifest.read(name).resources) == account.added() != set()


@pytest.mark.parametrize("sts_fails", ["at up", "at down"])
async def test_another_account_that_sts_does_not_name(
    sts_fails, fake, account, other_key, monkeypatch
):
    usual = fake.before
    fake.before = without_sts if sts_fails == "at up" else usual
    name = await kept()
    fake.before = without_sts if sts_fails == "at down" else usual
    with monkeypatch.context() as other:
        other.setenv("AWS_ACCESS_KEY_ID", other_key)
        other.setattr(fake, "endpoints", {})
        await assert_kept_and_listed(name, account, "STS did not confirm")
        assert [each.status for each in await inventory.list_deployments(Prompts())] == ["unknown"]

    fake.before = without_sts  # which the right account does not need
    await inventory.take_down([name], Prompts())
    assert not account.added() and not Manifest.read_all()


async def test_a_404_that_is_not_from_aws(fake, account, monkeypatch):
    name = await kept()
    with Server(lambda exchange: exchange.reply(404)) as gateway:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER", gateway.url)
        await assert_kept_and_listed(name, account, "AWS_ENDPOINT_URL")


async def test_keys_in_the_environment_win_over_aws_profile_in_every_command(
    fake, account, other_key, monkeypatch, tmp_path
):
    profile = f"[profile dev]\naws_access_key_id = {other_key}\naws_secret_access_key = secret\n"
    (tmp_path / "config").write_text(profile, encoding="utf-8")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "dev")
    names = [await kept(), await kept()]
    Manifest.read(names[0]).erase()  # as if it were made on another machine

    assert await inventory.abandoned(Prompts()) == sorted(names)
    await inventory.take_down(names, Prompts())

    assert not account.added()
    assert all("Credential=testing/" in each.headers["Authorization"] for each in fake.log)
