"""Finds the secrets in a spec, so that what is saved or shown holds none."""

import re
from typing import Any
from urllib.parse import unquote

from asyncbench.core.errors import as_unicode

MASK = "***"
VARIABLE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")

_SECRET_NAME = re.compile(
    r"auth(?!or(?!i[sz]))|cookie|secret|passw|passphrase|credential|signature|session|bearer|jwt"
    r"|token(?!s|izer)|key(?![a-z])|custom.?attributes|(?<![a-z])(?:sig|pwd|pass|code)(?![a-z])",
    re.IGNORECASE,
)
# MAX_TOKEN_LENGTH and TRUST_REMOTE_CODE are settings; masking their values would hide the set-up.
_SETTING_NAME = re.compile(r"(?:^|[-_])(?:max|min|num|trust)[-_]", re.IGNORECASE)
_SCHEME = re.compile(r"^\s*(?:bearer|basic|token|key|api-?key)\s+", re.IGNORECASE)
_USER_INFO = re.compile(
    r"^(\s*[A-Za-z][\w+.-]*://)?([^/?#]*|[^/?#:]*:(?![0-9]+[/?#]).*)@", re.DOTALL
)
_PARAMETER = re.compile(r"(?<=[?&])([^=&#?]*)=([^&#]*)")
_ADDRESSES = ("url", "endpoint_url", "proxy", "path", "ray", "scrape")
_NAMED_VALUES = ("headers", "environment", "Environment")


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


def may_hold_secret(key: str) -> bool:
    """Whether a message about this dotted key must leave its value out."""
    parts = set(key.split("."))
    return key in ("deploy.container", "simulator.container") or not parts.isdisjoint(
        (*_ADDRESSES, *_NAMED_VALUES, "custom_attributes", "vary")
    )


class Secrets:
    """Masks secrets, and remembers them so that echoes of them can be masked too."""

    def __init__(self) -> None:
        self._found: set[str] = set()

    def values(self) -> tuple[str, ...]:
        """The secrets found, longest first, so that replacing one never leaves part of another."""
        return tuple(sorted(self._found, key=lambda value: (-len(value), value)))

    def add(self, secret: str) -> None:
        forms = (secret, unquote(secret), _SCHEME.sub("", secret))
        self._found.update(form.strip() for form in forms if form.strip() not in ("", MASK))

    def mask(self, value: Any, key: str = "") -> Any:
        """A masked copy to save or show. `value` is a whole spec, or what its `key` holds."""
        if isinstance(value, dict):
            return {name: self.mask(item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list):
            return [self.mask(item, key) for item in value]
        parts = key.split(".")
        if not isinstance(value, str) or not {"json", "extra"}.isdisjoint(parts[:-1]):
            return value
        named = not set(parts[:-1]).isdisjoint(_NAMED_VALUES)
        if (named or parts[-1] == "custom_attributes") and is_secret_name(parts[-1]):
            if "cookie" in parts[-1].lower():
                for cookie in value.split(";"):
                    self._hide(cookie.partition("=")[2])
            return self._hide(value)
        if parts[-1] in _ADDRESSES or (named and "://" in value):
            value = self._mask_address(value)
        return as_unicode(value)

    def _hide(self, text: str) -> str:
        """The mask, unless the text only refers to the environment, like "Bearer ${TOKEN}"."""
        if not _SCHEME.sub("", VARIABLE.sub("", text)).strip():
            return text
        self.add(text)
        return MASK

    def _mask_address(self, address: str) -> str:
        def user_info(match: re.Match[str]) -> str:
            user, colon, password = match[2].partition(":")
            # With no password, the user name is the token.
            hidden = f"{user}:{self._hide(password)}" if password else self._hide(user) + colon
            return f"{match[1] or ''}{hidden}@"

        def parameter(match: re.Match[str]) -> str:
            secret = is_secret_name(unquote(match[1]))
            return f"{match[1]}={self._hide(match[2])}" if secret else match[0]

        return _PARAMETER.sub(parameter, _USER_INFO.sub(user_info, address, count=1))
