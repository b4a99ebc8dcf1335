"""Keeping passwords and tokens out of messages, logs and stored failures."""

import os
import re
from urllib.parse import unquote

HIDDEN = "***"
_SECRET_NAME = re.compile(r"(^|_)(PG)?(PASSWORD|PASSWD|TOKEN|SECRET|KEY|KEY_ID)$", re.IGNORECASE)
_USER = re.compile(r"(?<=://)[^\s/:@]*:(\S+)(?=@)")
_PARAMETER = re.compile(r"[?&]\w{0,30}(?:password|token|secret|key|sig|signature)=([^\s&'\"]+)", re.IGNORECASE)
_SHORTEST = 6
"""A shorter value, such as `1` or `false`, would match harmless text."""


def redacted(text: str, *uris: str) -> str:
    """The text without credentials: those in any URI in it, and those of the environment or of `uris` anywhere."""
    secrets = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    for uri in (*uris, *(value for value in os.environ.values() if "://" in value)):
        for secret in (*_USER.findall(uri), *_PARAMETER.findall(uri)):
            secrets |= {secret, unquote(secret)}
    text = _USER.sub(HIDDEN, text)
    text = _PARAMETER.sub(lambda found: found[0].removesuffix(found[1]) + HIDDEN, text)
    for secret in sorted((secret for secret in secrets if len(secret) >= _SHORTEST), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return text


def without_credentials(uri: str) -> str:
    """A URI for people to read: no user, no password and no options."""
    return re.sub(r"://.*@", "://", uri).partition("?")[0] if "://" in uri else uri
