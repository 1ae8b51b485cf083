"""Makes the AWS session for a profile and a region."""

import getpass
import os
from pathlib import Path
from typing import Any

from asyncbench.core.errors import StartError


def aws_session(profile: str | None, region: str | None) -> Any:
    """An aiobotocore session, with its region set. Raises StartError or BotoCoreError."""
    from aiobotocore.session import AioSession

    session = AioSession(profile=profile)
    region = region or os.environ.get("AWS_REGION") or session.get_config_variable("region")
    if not region:
        raise StartError("No AWS region is set. Set target.region, or AWS_REGION.")
    session.set_config_variable("region", region)  # assume-role's own client needs it too
    roles = session.get_component("credential_provider").get_provider("assume-role")
    roles._prompter = _ask_for_mfa_code  # there is no public way to set it
    return session


def _ask_for_mfa_code(prompt: str) -> str:
    if os.path.samestat(os.fstat(0), Path(os.devnull).stat()):
        raise EOFError  # getpass would print a warning and a prompt that nobody can answer
    return getpass.getpass(prompt)
