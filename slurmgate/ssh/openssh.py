"""Build the command line for the user's own `ssh`, and explain its failures."""

import re

from slurmgate.model.errors import (
    ConnectionLostError,
    InfrastructureError,
    InputError,
    RefusedError,
    SlurmgateError,
)
from slurmgate.model.text import printable

_HOST = re.compile(r"[\w\[:][\w.@:%+/\[\]-]{0,399}")

# The command line beats every config file. Authentication, ControlMaster, ProxyCommand and
# ProxyJump are left to the user's config.
_FORCED = (
    "StrictHostKeyChecking=yes",
    "NoHostAuthenticationForLocalhost=no",
    "VerifyHostKeyDNS=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "Tunnel=no",
    "RequestTTY=no",
    "RemoteCommand=none",
    "PermitLocalCommand=no",
    "EscapeChar=none",
    "ConnectTimeout=20",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=3",
    # A quiet config would hide the reason for a failure.
    "LogLevel=INFO",
    # Older clients do not know the options below. Ignore all unknown options, because a list of
    # names would replace the user's own list.
    "IgnoreUnknown=*",
    "SessionType=default",
    "StdinNull=no",
    "ForkAfterAuthentication=no",
    "GSSAPIKeyExchange=no",  # it would skip the host key
)

# The first match decides. A failed jump also prints "Connection closed", so the failures that a
# retry cannot fix come first.
_FAILURES: tuple[tuple[str, type[SlurmgateError], str], ...] = (
    (
        r"host key verification failed|host identification has changed|revoked host key"
        r"|host key .* revoked|no matching host key type|no \S+ host key is known",
        RefusedError,
        "Check the host's fingerprint with the site, then put its key in your known_hosts.",
    ),
    (
        r"permission denied \(|too many authentication failures|no supported authentication",
        InfrastructureError,
        "Check the user name and key: 'ssh {host}' has to work first.",
    ),
    (
        r"temporary failure in name resolution",
        ConnectionLostError,
        "Check this machine's network and DNS.",
    ),
    (
        r"could not resolve hostname|name or service not known",
        InfrastructureError,
        "Check the host name and your SSH config.",
    ),
    (
        r"administratively prohibited",
        InfrastructureError,
        "Ask the site to allow forwarding on the jump host.",
    ),
    (
        r"fork( failed)?: |can(not|'t) fork|no more processes|resource temporarily unavailable"
        r"|cannot allocate memory|(exec|shell) request failed",
        ConnectionLostError,
        "The account may be at its limit on processes there.",
    ),
    (
        r"connection (to \S+ )?(refused|reset|closed|timed out|aborted)|operation timed out"
        r"|no route to host|network is (unreachable|down)|host is down|broken pipe"
        r"|_exchange_identification|not responding|connect failed|stdio forwarding failed"
        r"|closed by remote host|maxstartups|session open refused|received disconnect",
        ConnectionLostError,
        "Check that the host is up and can be reached from here.",
    ),
)


def ssh_command(host: str, command: str) -> list[str]:
    """Return the arguments that run the shell text `command` on `host`."""
    if not _HOST.fullmatch(host) or "@-" in host:
        raise InputError(
            f"'{printable(host, 80)}' is not an SSH host. Give an alias, a host name or user@host."
        )
    forced = [word for option in _FORCED for word in ("-o", option)]
    return ["ssh", "-T", *forced, "--", host, command]


def may_pass(stderr: str) -> bool:
    """Whether these are the words of a lost connection, or of a host that is short of room."""
    passing = (pattern for pattern, error, _ in _FAILURES if error is ConnectionLostError)
    return any(re.search(pattern, stderr, re.IGNORECASE) for pattern in passing)


def explain_failure(host: str, stderr: str) -> SlurmgateError:
    """Return the error for an `ssh` that ended early, quoting what it printed."""
    host, stderr = printable(host, 100), stderr[-8192:]
    lines = [line for raw in stderr.splitlines() if (line := raw.strip("@ \t"))]
    words = printable(" ".join(lines)[-1500:]).rstrip(".")
    if not words:
        return ConnectionLostError(f"ssh to {host} ended with no message. Try 'ssh -v {host}'.")
    for pattern, error, fix in _FAILURES:
        if re.search(pattern, stderr, re.IGNORECASE):
            return error(f"ssh to {host} failed: {words}. {fix.format(host=host)}")
    return InfrastructureError(f"ssh to {host} failed: {words}. Check that 'ssh {host}' works.")
