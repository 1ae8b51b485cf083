"""Each source of credentials, against a stand-in on loopback."""

import os
import signal
import subprocess
from importlib.util import find_spec

import pytest
from aiobotocore.credentials import AioRefreshableCredentials

from asyncbench import StartError
from tests.support import identity
from tests.support.cli import COMMAND, asyncbench
from tests.support.identity import MFA_CODE, form, role_profiles, use_profiles
from tests.support.proxy import proxy_to
from tests.support.server import Server, server_tls
from tests.support.signatures import authorization, is_well_signed
from tests.transports.loading import in_turn

BRIEF = ("--endpoint-name", "demo", "-u", 2, "--requests", 4)
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")


@pytest.fixture
def issuer(server, monkeypatch, tmp_path):
    use_profiles(monkeypatch, tmp_path, "[default]\nregion = us-east-1\n")
    with Server(identity.issue_keys) as issuer:
        monkeypatch.setenv("AWS_ENDPOINT_URL", issuer.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER_RUNTIME", server.url)
        yield issuer


def assert_signed_by(source, server):
    assert {authorization(each)["key"] for each in server.log} == {source}
    assert all(is_well_signed(each, f"{source}-secret") for each in server.log)
    assert {each.headers["x-amz-security-token"] for each in server.log} == {f"{source}-token"}


def test_sso_with_a_token_that_is_refreshed(issuer, server, monkeypatch, tmp_path):
    identity.log_in_to_sso(monkeypatch, tmp_path, refresh_token="live")
    assert asyncbench("run", *BRIEF, cwd=tmp_path).returncode == 0
    assert_signed_by("sso", server)


def test_web_identity(issuer, server, default, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("from-the-cluster", encoding="utf-8")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", identity.ROLE_ARN)
    default(None, in_turn(2))
    assert_signed_by("from-the-cluster", server)


@pytest.mark.parametrize("source", ["container", "role"])
def test_a_container_and_a_role_assumed_with_its_keys(
    source, issuer, server, default, monkeypatch, tmp_path
):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{issuer.url}/container")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "let me in")
    if source == "role":
        role = f"role_arn = {identity.ROLE_ARN}\ncredential_source = EcsContainer\n"
        use_profiles(monkeypatch, tmp_path, f"[default]\nregion = us-east-1\n{role}")
    default(None, in_turn(2))
    assert_signed_by(source, server)


def test_an_instance(issuer, server, default, monkeypatch):
    # In this order, so that no real metadata address is ever tried.
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", issuer.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    default(None, in_turn(2))
    assert_signed_by("instance", server)


def test_a_role_is_assumed_through_the_specs_proxy_and_trust(default, monkeypatch, tmp_path):
    def script(exchange):
        if "/endpoints/" in exchange.path:
            exchange.reply()
        else:
            identity.issue_keys(exchange)

    use_profiles(monkeypatch, tmp_path, role_profiles("us-gov-west-1"))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path))  # a folder must do no harm
    with Server(script, tls=server_tls()) as aws, Server(proxy_to(aws)) as proxy:
        # Nothing listens there, so only the proxy leads to STS.
        monkeypatch.setenv("AWS_ENDPOINT_URL", "https://127.0.0.1:9")
        assert default(None, in_turn(2), target={"proxy": proxy.url}).total.ok == 2
    assert authorization(aws.log[1])["key"] == "role"
    assert "/us-gov-west-1/sts/" in aws.log[0].headers["authorization"]


@pytest.mark.skipif(bool(find_spec("awscrt")), reason="then such a profile works")
def test_a_profile_made_by_aws_login_says_what_to_install(issuer, default, monkeypatch, tmp_path):
    use_profiles(monkeypatch, tmp_path, "[default]\nregion = us-east-1\nlogin_session = me\n")
    with pytest.raises(StartError, match=r'pip install "botocore\[crt\]"$'):
        default(None, in_turn(1))


def test_keys_in_the_environment_that_have_run_out(server, default, monkeypatch):
    monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", identity.iso(-1))
    with pytest.raises(StartError, match="keys in the environment have run out"):
        default(server.url, in_turn(1))


def test_the_one_private_attribute_of_botocores_that_we_read():
    keys = {"access_key": "a", "secret_key": "b", "token": "c", "expiry_time": identity.iso(60)}
    source = AioRefreshableCredentials.create_from_metadata(keys, None, "any")
    assert source._frozen_credentials[:3] == ("a", "b", "c")


@pytest.fixture
def in_a_terminal(tmp_path):
    """Starts the command on a new terminal, and waits for it to ask for a code."""
    keyboard, terminal = os.openpty()
    started = []

    def start(*arguments):
        # In a session of its own, so that getpass cannot find the terminal that runs the tests.
        process = subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=tmp_path,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        started.append(process)
        said = b""
        while not said.endswith(f"{identity.MFA_SERIAL}: ".encode()):
            said += (more := process.stderr.read1())
            assert more, said
        return process, keyboard

    yield start
    for process in started:
        process.kill()
        process.communicate()
    os.close(keyboard)
    os.close(terminal)


@posix_only
def test_mfa_is_asked_for_once_for_every_worker_of_a_sweep(
    issuer, server, in_a_terminal, monkeypatch, tmp_path
):
    use_profiles(monkeypatch, tmp_path, role_profiles(mfa=True))
    spec = 'target.endpoint = "demo"\nload.processes = 2\nstage = {users = 2, requests = 4}'
    (tmp_path / "spec.toml").write_text(spec, encoding="utf-8")
    process, keyboard = in_a_terminal("sweep", "spec.toml", "--repeat", 2)
    os.write(keyboard, f"{MFA_CODE}\n".encode())
    _, said = process.communicate()
    assert process.returncode == 0, said
    assert [form(each)["TokenCode"] for each in issuer.log] == [MFA_CODE]
    assert len(server.log) == 8
    assert_signed_by("role", server)
    saved = b"".join(
        path.read_bytes() for path in tmp_path.glob("results/**/*.*") if path.is_file()
    )
    assert saved and b"role-secret" not in saved and b"role-token" not in saved


@posix_only
def test_ctrl_c_at_the_mfa_prompt_gives_the_terminal_back(
    issuer, in_a_terminal, monkeypatch, tmp_path
):
    import termios

    use_profiles(monkeypatch, tmp_path, role_profiles(mfa=True))
    process, keyboard = in_a_terminal("run", *BRIEF)
    assert not termios.tcgetattr(keyboard)[3] & termios.ECHO
    process.send_signal(signal.SIGINT)
    _, said = process.communicate()
    assert process.returncode == 130, said
    assert termios.tcgetattr(keyboard)[3] & termios.ECHO


def test_a_wrong_mfa_code_in_a_notebook(issuer, default, monkeypatch, tmp_path):
    use_profiles(monkeypatch, tmp_path, role_profiles(mfa=True))
    monkeypatch.setattr("getpass.getpass", lambda prompt: "654321")
    with pytest.raises(StartError, match=r"MFA failed.*any MFA code"):
        default(None, in_turn(1))
    assert len(issuer.log) == 1
