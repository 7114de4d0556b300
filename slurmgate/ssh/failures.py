"""Turn a failed SSH connection into an error that says whether a retry may help."""

import os
import re
import socket
import time

from slurmgate.model.errors import (
    ConnectionLostError,
    InfrastructureError,
    RefusedError,
    SlurmgateError,
)
from slurmgate.model.text import printable
from slurmgate.ssh.certificates import date
from slurmgate.ssh.loop import asyncssh
from slurmgate.ssh.routes import Hop

# A jump host reports a failed lookup only in its C library's words.
_NO_SUCH_NAME = re.compile("not known|no address associated|does not resolve", re.IGNORECASE)


class ExpiredError(InfrastructureError):
    """A login was rejected, and its certificate has expired."""


def explain_hop(error: Exception, hop: Hop, name: str) -> SlurmgateError:
    reason = _reason(error)
    if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in reason:
        return _rejection(hop, name, time.time())
    if isinstance(error, asyncssh.KeyExchangeFailed) and "host key" in reason:
        return RefusedError(
            f"No host key of {name} is of a pinned type. Pin its Ed25519, ECDSA or RSA key."
        )
    if isinstance(error, asyncssh.KeyExchangeFailed | asyncssh.ProtocolNotSupported):
        return InfrastructureError(
            f"Cannot agree on a secure connection with {name}: {reason}. "
            "Check the port, or use your own ssh by giving --ssh-host alone."
        )
    if _is_unknown_name(error):
        return InfrastructureError(f"The name of {name} does not resolve. Check its spelling.")
    if isinstance(error, asyncssh.ChannelOpenError):
        if error.code == asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED:
            return InfrastructureError(
                f"The hop before {name} does not allow forwarding to it. "
                "Ask the site to allow that (AllowTcpForwarding, PermitOpen)."
            )
        return ConnectionLostError(
            f"Cannot reach {name} from the hop before it: {reason}. "
            "Check its name and port as the jump host sees them."
        )
    if isinstance(error, OSError | asyncssh.Error):
        return ConnectionLostError(
            f"Cannot connect to {name}: {reason}. "
            "Check the name and port, and that the host is up and lets this machine in."
        )
    return InfrastructureError(f"Cannot start SSH to {name}: {reason}. Check its keys and user.")


def explain_session(error: Exception, name: str) -> SlurmgateError:
    """Explain a failure to start the command after the last login succeeded."""
    reason = _reason(error)
    if isinstance(error, asyncssh.ChannelOpenError) and "connection closed" not in reason:
        # sshd reports a failed fork with this code and no detail.
        if error.code == asyncssh.OPEN_REQUEST_SESSION_FAILED:
            return ConnectionLostError(
                f"The login to {name} worked, but it runs no command: {reason}. Check that this "
                "account may run commands there, and is not at its limit on processes."
            )
        return InfrastructureError(
            f"The login to {name} worked, but it runs no command: {reason}. "
            "Check that this account may run commands there."
        )
    return ConnectionLostError(
        f"The connection to {name} failed after the login: {reason}. Check the host's load."
    )


def _rejection(hop: Hop, name: str, now: float) -> InfrastructureError:
    rejected = f"The login of {hop.user} was rejected by {name}"
    certificates = [key.certificate for key in hop.client_keys if key.certificate]
    if not certificates:
        offered = ", ".join(dict.fromkeys(key.public.fingerprint for key in hop.client_keys))
        return InfrastructureError(
            f"{rejected}. Check the user name, and that the key ({offered}) is in that account's "
            "authorized_keys and needs no second factor."
        )
    latest = max(certificates, key=lambda certificate: certificate.valid_before)
    if latest.valid_before <= now:
        return ExpiredError(
            f"{rejected}: its certificate expired at {date(latest.valid_before)}. Get a new one, "
            "or give --ssh-renew a command that does."
        )
    if latest.valid_after > now:
        return InfrastructureError(
            f"{rejected}: its certificate is not valid before {date(latest.valid_after)}. "
            "Wait until then, or check this machine's clock."
        )
    principals = printable(", ".join(latest.principals), 200) or "no named user"
    return InfrastructureError(
        f"{rejected}, with a certificate for {principals} that is valid by this machine's clock. "
        "Check the user name, and that the site trusts its authority and has not revoked it."
    )


def _is_unknown_name(error: Exception) -> bool:
    if isinstance(error, socket.gaierror):
        return error.errno not in (socket.EAI_AGAIN, socket.EAI_SYSTEM)
    if isinstance(error, asyncssh.ChannelOpenError):
        return _NO_SUCH_NAME.search(error.reason) is not None
    return isinstance(error, UnicodeError)  # a name such as a..b, which cannot be looked up


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "timed out"
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)
    return printable(str(error) or type(error).__name__, 300)
