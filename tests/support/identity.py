"""A script that makes a Server stand in for STS, SSO, and a container's or instance's metadata."""

import hashlib
import json
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl

MFA_CODE = "123456"
ROLE_ARN = "arn:aws:iam::123456789012:role/load"
MFA_SERIAL = "arn:aws:iam::123456789012:mfa/me"


def iso(seconds_from_now):
    return datetime.fromtimestamp(time.time() + seconds_from_now, UTC).isoformat()


def form(exchange):
    return dict(parse_qsl(exchange.body.decode()))


def keys_from(source, token="SessionToken"):
    """Keys whose id says where they came from."""
    secrets = {"SecretAccessKey": f"{source}-secret", token: f"{source}-token"}
    return {"AccessKeyId": source, **secrets, "Expiration": iso(3600)}


def issue_keys(exchange):
    path, headers = exchange.path, exchange.headers
    if path.startswith("/federation/credentials"):
        if headers["x-amz-sso_bearer_token"] != "live":
            return exchange.refuse(401, "UnauthorizedException", "Session token is invalid")
        keys = {"accessKeyId": "sso", "secretAccessKey": "sso-secret", "sessionToken": "sso-token"}
        answer = {"roleCredentials": keys | {"expiration": int(time.time() + 3600) * 1000}}
    elif path == "/token":
        if json.loads(exchange.body)["refreshToken"] != "live":
            return exchange.refuse(400, "InvalidGrantException", "The session has ended")
        answer = {"accessToken": "live", "expiresIn": 3600}
    elif path == "/container" and headers.get("authorization") == "let me in":
        answer = keys_from("container", "Token")
    elif path == "/latest/api/token":
        return exchange.reply(200, b"imds-session")
    elif path.startswith("/latest/") and headers.get("x-aws-ec2-metadata-token") == "imds-session":
        if path.endswith("/"):
            return exchange.reply(200, b"the-role")
        answer = keys_from("instance", "Token")
    else:
        return _sts(exchange)
    return exchange.reply(200, json.dumps(answer).encode())


def _sts(exchange):
    asked = form(exchange)
    action = asked["Action"]
    if action == "GetCallerIdentity":
        return exchange.reply(403, b"")
    if "SerialNumber" in asked and asked["TokenCode"] != MFA_CODE:
        error = "<Error><Code>AccessDenied</Code><Message>MFA failed</Message></Error>"
        return exchange.reply(403, f"<ErrorResponse>{error}</ErrorResponse>".encode())
    keys = keys_from(asked.get("WebIdentityToken", "role"))
    fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
    result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
    return exchange.reply(200, f"<{action}Response>{result}</{action}Response>".encode())


def use_profiles(monkeypatch, folder, text):
    """Makes this config file the only source of keys and region."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)
    (folder / "config").write_text(text, encoding="utf-8")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))


def role_profiles(region="us-east-1", *, mfa=False):
    return (
        "[profile base]\naws_access_key_id = base\naws_secret_access_key = base-secret\n"
        f"[default]\nregion = {region}\nrole_arn = {ROLE_ARN}\nsource_profile = base\n"
        + (f"mfa_serial = {MFA_SERIAL}\n" if mfa else "")
    )


def log_in_to_sso(monkeypatch, home, *, refresh_token):
    """An SSO profile whose access token has expired. botocore reads the home folder on import."""
    profile = "[default]\nregion = us-east-1\nsso_session = work\n"
    profile += "sso_account_id = 123456789012\nsso_role_name = load\n"
    session = "[sso-session work]\nsso_region = us-east-1\nsso_start_url = https://work.test\n"
    use_profiles(monkeypatch, home, profile + session)
    token = {"accessToken": "old", "expiresAt": iso(-60), "refreshToken": refresh_token}
    token |= {"clientId": "a", "clientSecret": "b", "registrationExpiresAt": iso(3600)}
    cache = home / ".aws" / "sso" / "cache"
    cache.mkdir(parents=True)
    (cache / f"{hashlib.sha1(b'work').hexdigest()}.json").write_text(json.dumps(token), "utf-8")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
