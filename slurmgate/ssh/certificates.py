"""Parse OpenSSH user certificates, to know which key each is for and when it is valid."""

import re
import time
from typing import Self

import attrs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

_LINE = re.compile(r"((?:ssh|ecdsa)-[a-z0-9-]{1,30}-cert-v01@openssh\.com)\s+([A-Za-z0-9+/=]+)")
_LAST_DATE = 253402300799  # the end of the year 9999; "forever" is far beyond it


@attrs.frozen
class Certificate:
    line: str = attrs.field(repr=False)
    key: str  # the certified key, as a `TYPE BASE64` line
    principals: tuple[str, ...]
    valid_after: int
    valid_before: int

    @classmethod
    def find(cls, text: str) -> Self | None:
        """Return the first user certificate in the text, or None if it has no whole one."""
        if (found := _LINE.search(text)) is None:
            return None
        line = f"{found[1]} {found[2]}"
        try:
            parsed = serialization.load_ssh_public_identity(line.encode())
            if not isinstance(parsed, serialization.SSHCertificate):
                return None
            key = parsed.public_key().public_bytes(
                serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
            )
        except (ValueError, TypeError, UnsupportedAlgorithm, NotImplementedError):
            return None
        if parsed.type is not serialization.SSHCertificateType.USER:
            return None
        principals = tuple(name.decode(errors="replace") for name in parsed.valid_principals)
        return cls(line, key.decode(), principals, parsed.valid_after, parsed.valid_before)


def is_mentioned(text: str) -> bool:
    """Whether the text holds the start of a certificate, whole or not."""
    return "-cert-v01@openssh.com" in text


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(min(seconds, _LAST_DATE)))
