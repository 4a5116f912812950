"""The one error that users are meant to see, and the scrubbing of secrets from text."""

import re

_URL_LOGIN = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:@]*:(?!\d+/)[^\s@]*)@")  # a secret key may hold a slash
_URL_QUERY = re.compile(r"(://[^\s?'\"]*)\?[^\s'\"]*")
_NAME_QUERY = re.compile(r"\?[\w.%-]+=[^\s'\"]*")  # GDAL names a file without its folder
_secrets: set[str] = set()


def keep_secret(text: str) -> None:
    """Have `redact` cut this text too, which no pattern would know for a secret."""
    _secrets.add(text)


def redact(text: object) -> str:
    """The text without the logins and signed queries of any URLs in it."""
    scrubbed = _NAME_QUERY.sub("", _URL_QUERY.sub(r"\1", _URL_LOGIN.sub("", str(text))))
    for secret in list(_secrets):
        scrubbed = scrubbed.replace(secret, "")
    return scrubbed


class InputError(ValueError):
    """Something that the user can put right. The message names the file, the cause and the remedy."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))
