"""Credentials that have run out, or that do so while something is deployed."""

import asyncio
import time
from types import SimpleNamespace

import pytest

import asyncbench
from asyncbench.outputs.prompts import Prompts
from asyncbench.sagemaker import polling
from asyncbench.sagemaker.deploy import expiry
from tests.sagemaker.account import LOOKALIKE, client, notebook_spec
from tests.sagemaker.commands import command, write_spec
from tests.sagemaker.fake_aws import Refusal
from tests.sagemaker.idle_runner import IdleRunner
from tests.support import identity
from tests.support.server import Server

DEPLOY = {"model": LOOKALIKE, "instance_type": "ml.m5.large"}
LONG = notebook_spec(deploy=DEPLOY, models=None, stage={"rate": 20, "duration": "100s"})
BRIEF = LONG.with_overrides({"stage.requests": 2})


@pytest.mark.parametrize(("life_s", "stops_at"), [(3600, 3420), (900, 720), (30, 20)])
def test_when_the_load_is_stopped(life_s, stops_at):
    assert expiry.stop_time(SimpleNamespace(obtained_at=0, expires_at=life_s)) == stops_at


@pytest.mark.parametrize(
    ("left_s", "can_renew", "deployments", "warning"),
    [
        (1700, False, 1, None),
        (1600, False, 1, "28 min to deploy, run and delete"),
        (1700, False, 2, "46 min to deploy, run and delete"),
        (300, False, 1, "it stays billed"),
        (300, True, 1, None),
        (700, False, 0, None),
        (500, False, 0, "10 min, so it may not finish"),
    ],
)
def test_the_warning_for_ten_minutes_of_load(left_s, can_renew, deployments, warning):
    keys = SimpleNamespace(expires_at=time.time() + left_s, can_renew=can_renew)
    text = expiry.expiry_warning(keys, 600, deployments)
    assert warning in text if warning else text is None


@pytest.fixture
def keys_that_end_after_five_requests(fake, monkeypatch):
    """Keys for ten minutes. After the fifth request, the clock of `expiry` is near their end."""
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", identity.iso(600))
    real = expiry.stop_time

    def stop_time(refresher):
        has_loaded = any(each.calls >= 5 for each in fake.endpoints.values())
        return real(refresher) - (430 if has_loaded else 0)

    monkeypatch.setattr(expiry, "stop_time", stop_time)


async def test_the_load_stops_in_time_to_delete(keys_that_end_after_five_requests, account):
    result = await asyncbench.run_async(LONG, out="out")
    assert result.verdict.status == "inconclusive" and 5 <= result.total.ok == result.total.requests
    assert result.verdict.reasons[0].code == "credentials_expired"
    assert asyncbench.load_result("out").total.ok == result.total.ok
    assert not account.added()


async def test_the_warning_comes_before_anything_is_made(fake, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", identity.iso(600))
    said = []
    prompts = Prompts(urgent=lambda text: said.append((text, list(fake.calls))))
    async with IdleRunner(prompts=prompts) as runner:
        await runner.run_spec(BRIEF)
    [(warning, calls_before)] = said
    assert "cannot be renewed" in warning and calls_before == ["GetCallerIdentity"]


async def test_a_sweep_stops_and_makes_that_run_again_when_resumed(
    keys_that_end_after_five_requests, fake, account, monkeypatch
):
    spec, vary = LONG.with_overrides({"stage.requests": 40}), {"load.seed": [1]}
    with pytest.raises(asyncbench.StartError, match="about to run out") as caught:
        await asyncbench.sweep_async(spec, vary, out="out")
    assert [run.status for run in caught.value.result.runs] == ["inconclusive"]
    assert not account.added()
    monkeypatch.delenv("AWS_CREDENTIAL_EXPIRATION")
    resumed = await asyncbench.sweep_async(spec, vary, out="out", resume=True)
    assert [run.total.ok for run in resumed.runs] == [40]


async def test_no_second_endpoint_is_begun_that_the_keys_cannot_outlast(fake, account, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", identity.iso(1000))
    with pytest.raises(asyncbench.StartError, match="about to run out"):
        async with IdleRunner() as runner:
            await runner.run_spec(BRIEF)
            runner.sagemaker.manager._made[0].creation_s = 600
            await runner.run_spec(BRIEF.with_overrides({"deploy.instance_count": 2}))
    assert fake.calls.count("CreateEndpoint") == 1 and not account.added()


@pytest.fixture
def run_while_the_keys_are_replaced(fake, monkeypatch, tmp_path):
    """The profile's keys expire during the run, and its file gets these in their place."""

    def log_in_as(key):
        keys = f"aws_access_key_id = {key}\naws_secret_access_key = secret\n"
        identity.use_profiles(monkeypatch, tmp_path, f"[default]\nregion = us-east-1\n{keys}")

    def refuse_the_old(operation):
        if "Credential=old/" in fake.log[-1].headers["Authorization"]:
            raise Refusal("ExpiredTokenException", "expired", 403)

    async def run(new_key):
        def during(spec):
            fake.before = refuse_the_old
            log_in_as(new_key)

        log_in_as("old")
        async with IdleRunner(during) as runner:
            await runner.run_spec(BRIEF)

    return run


async def test_new_keys_in_the_file_delete_the_endpoint(run_while_the_keys_are_replaced, account):
    await run_while_the_keys_are_replaced("new")
    assert not account.added()


async def test_another_accounts_keys_do_not_make_the_endpoint_seem_gone(
    run_while_the_keys_are_replaced, account, moto_url
):
    role = {"RoleArn": "arn:aws:iam::999999999999:role/other", "RoleSessionName": "other"}
    key = client("sts", moto_url).assume_role(**role)["Credentials"]["AccessKeyId"]
    with pytest.raises(asyncbench.LeftBehind, match="in the account 123456789012") as caught:
        await run_while_the_keys_are_replaced(key)
    assert {each.resource for each in caught.value.leftovers} == account.added()


@pytest.fixture
def issuer(fake, monkeypatch):
    """It stands in for SSO and for STS, which so gives no account id."""
    with Server(identity.issue_keys) as issuer:
        for service in ("STS", "SSO", "SSO_OIDC"):
            monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", issuer.url)
        yield issuer


async def test_an_expired_login_is_tried_once_and_names_nothing_that_was_never_made(
    issuer, fake, monkeypatch, tmp_path
):
    identity.log_in_to_sso(monkeypatch, tmp_path, refresh_token="ended")
    done = await command("run", write_spec(tmp_path / "spec.toml", notebook_spec()), code=4)
    [line] = done.stderr.splitlines()
    assert "aws sso login" in line
    assert [each.path for each in issuer.log] == ["/token"] and not fake.calls


async def test_a_slow_mfa_code_serves_the_deployment_the_load_and_the_teardown(
    issuer, fake, account, monkeypatch, tmp_path
):
    def type_slowly(prompt):
        time.sleep(0.5)
        return identity.MFA_CODE

    def block():
        with asyncbench.deploy(BRIEF) as endpoint:
            return asyncbench.run(endpoint.spec)

    monkeypatch.setattr("getpass.getpass", type_slowly)
    monkeypatch.setattr(polling, "LOOK_UP_S", 0.3)
    identity.use_profiles(monkeypatch, tmp_path, identity.role_profiles(mfa=True))
    monkeypatch.setattr("asyncbench.transports.aws.mfa._keys_by_profile", {})
    assert (await asyncio.to_thread(block)).total.ok == 2
    assert sum("TokenCode" in identity.form(each) for each in issuer.log) == 1
    assert all("Credential=role/" in each.headers["Authorization"] for each in fake.log)
    assert not account.added()


async def test_a_role_is_assumed_in_the_users_region(issuer, fake, monkeypatch, tmp_path):
    identity.use_profiles(monkeypatch, tmp_path, identity.role_profiles("eu-west-1"))
    with pytest.raises(asyncbench.StartError, match="answer was no"):
        async with IdleRunner(prompts=Prompts(confirm=lambda question: False)) as runner:
            await runner.run_spec(BRIEF)
    assert fake.calls == ["GetProducts"]
    assert {each.headers["authorization"].split("/")[2] for each in issuer.log} == {"eu-west-1"}
