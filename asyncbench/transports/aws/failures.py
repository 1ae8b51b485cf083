"""Says why no credentials could be had, and what to do about it."""

from asyncbench.core.errors import StartError
from asyncbench.transports.aws.access import error_text

LOG_IN = "Log in again (for SSO, `aws sso login`), or check target.profile and AWS_PROFILE."
CHECK_NETWORK = "Check the network, target.proxy and HTTPS_PROXY, and any AWS_ENDPOINT_URL."
CHECK_TRUST = "To trust a private certificate, set target.ca_bundle or AWS_CA_BUNDLE."
NO_CREDENTIALS = (
    "No AWS credentials were found. Log in, set AWS_PROFILE or target.profile, "
    "or try the spec without AWS: `asyncbench run --simulate`, or `simulate=True`."
)
KEYS_EXPIRED = (
    "The AWS keys in the environment have run out, by AWS_CREDENTIAL_EXPIRATION. Log in again "
    "and export new ones, or unset them."
)
_NEEDS_CRT = (
    "This AWS profile was made by `aws login`, which needs the package awscrt. Install it with: "
    'pip install "botocore[crt]"'
)


def as_start_error(error: Exception) -> StartError:
    from botocore import exceptions

    match error:
        case StartError():
            return error
        case exceptions.MissingDependencyException():
            return StartError(_NEEDS_CRT)
        case exceptions.LoginError():
            fix = "Log in again with `aws login`."
        case exceptions.SSLError():
            fix = CHECK_TRUST
        case exceptions.ConnectionError() | exceptions.HTTPClientError():
            fix = CHECK_NETWORK
        case exceptions.ClientError(response={"Error": {"Code": "AccessDenied"}}):
            fix = "Check the profile's role_arn, the role's trust policy, and any MFA code."
        case _:
            fix = LOG_IN
    return StartError(f"Cannot get AWS credentials: {error_text(error)}. {fix}")
