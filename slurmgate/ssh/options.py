"""Which OpenSSH options are followed, which are ignored and which are refused."""

import difflib
from collections.abc import Sequence

from slurmgate.model.errors import InputError
from slurmgate.model.text import printable

# These decide the route, the keys and the pins. The first group takes exactly one value.
_SINGLE = "HostName User Port HostKeyAlias IdentityFile CertificateFile ProxyJump"
_FOLLOWED = f"{_SINGLE} Host Match IgnoreUnknown UserKnownHostsFile GlobalKnownHostsFile"

# These change nothing: slurmgate opens one exec channel with its own algorithms and timeouts.
_IGNORED = """
    AddKeysToAgent AddressFamily BatchMode BindAddress BindInterface CanonicalDomains
    CanonicalizeFallbackLocal CanonicalizeMaxDots CanonicalizePermittedCNAMEs CASignatureAlgorithms
    ChallengeResponseAuthentication ChannelTimeout CheckHostIP Cipher Ciphers ClearAllForwardings
    Compression CompressionLevel ConnectionAttempts ConnectTimeout ControlMaster ControlPath
    ControlPersist DynamicForward EnableEscapeCommandline EscapeChar ExitOnForwardFailure
    FingerprintHash ForkAfterAuthentication ForwardAgent ForwardX11 ForwardX11Timeout
    ForwardX11Trusted GatewayPorts GSSAPIAuthentication GSSAPIClientIdentity
    GSSAPIDelegateCredentials GSSAPIKexAlgorithms GSSAPIRenewalForcesRekey GSSAPIServerIdentity
    GSSAPITrustDns HashKnownHosts HostbasedAcceptedAlgorithms HostbasedAuthentication
    HostbasedKeyTypes HostKeyAlgorithms IdentitiesOnly IdentityAgent IPQoS
    KbdInteractiveAuthentication KbdInteractiveDevices KexAlgorithms LocalForward LogLevel
    LogVerbose MACs NumberOfPasswordPrompts ObscureKeystrokeTiming PasswordAuthentication
    PermitRemoteOpen PreferredAuthentications Protocol PubkeyAcceptedAlgorithms
    PubkeyAcceptedKeyTypes PubkeyAuthentication RekeyLimit RemoteForward RequestTTY RequiredRSASize
    SendEnv ServerAliveCountMax ServerAliveInterval SessionType SetEnv StdinNull
    StreamLocalBindMask StreamLocalBindUnlink SyslogFacility Tag TCPKeepAlive Tunnel TunnelDevice
    UseKeychain UseRoaming VersionAddendum VisualHostKey WarnWeakCrypto
"""

_OFF = ("no", "false")
_RUNS = "it runs a program or loads one. Remove it."
_WEAKENS = "it weakens host key pinning. Remove it, and pin the host's key in known_hosts."

# Name: the values that are harmless, and why any other is refused.
_GUARDED: dict[str, tuple[tuple[str, ...], str]] = {
    "ProxyCommand": (("none",), "it runs a program. Use ProxyJump."),
    "Include": ((), "only this one file counts. Copy the Host blocks into it."),
    "LocalCommand": (("none",), _RUNS),
    "PermitLocalCommand": (_OFF, _RUNS),
    "RemoteCommand": (("none",), _RUNS),
    "KnownHostsCommand": (("none",), _RUNS),
    "PKCS11Provider": (("none",), _RUNS),
    "SecurityKeyProvider": (("none", "internal"), _RUNS),
    "XAuthLocation": (("none",), _RUNS),
    "EnableSSHKeysign": (_OFF, _RUNS),
    "ProxyUseFdpass": (_OFF, _RUNS),
    "StrictHostKeyChecking": (("yes", "true", "ask"), _WEAKENS),
    "NoHostAuthenticationForLocalhost": (_OFF, _WEAKENS),
    "VerifyHostKeyDNS": (_OFF, _WEAKENS),
    "UpdateHostKeys": (_OFF, _WEAKENS),
    "GSSAPIKeyExchange": (_OFF, _WEAKENS),
    "RevokedHostKeys": (("none",), "it would not be read. Use @revoked lines in known_hosts."),
    "CanonicalizeHostname": (_OFF, "it lets DNS choose the host. Give the full HostName."),
}

_SPELLING = {name.lower(): name for name in [*_FOLLOWED.split(), *_IGNORED.split(), *_GUARDED]}


def is_known(keyword: str) -> bool:
    return keyword.lower() in _SPELLING


def is_followed(name: str) -> bool:
    return name in _FOLLOWED.split()


def checked_name(keyword: str, values: Sequence[str], where: str) -> str:
    """Check an option and its values, and return the option's standard spelling."""
    name = _SPELLING.get(keyword.lower())
    if name is None:
        raise InputError(f"{where}: {_unknown(keyword)}")
    if not values or not all(values):
        raise InputError(f"{where}: {name} has no value. Give it one or remove the line.")
    if name in _GUARDED:
        harmless, reason = _GUARDED[name]
        if len(values) > 1 or values[0].lower() not in harmless:
            shown = f"{name} {printable(values[0], 20)}" if reason is _WEAKENS else name
            raise InputError(f"{where}: {shown} is refused, because {reason}")
    if name == "UserKnownHostsFile" and {"none", "/dev/null"} & {v.lower() for v in values}:
        raise InputError(f"{where}: {name} without a real file is refused, because {_WEAKENS}")
    if len(values) > 1 and name in _SINGLE.split():
        raise InputError(f"{where}: {name} takes one value. Put a path with spaces in quotes.")
    return name


def _unknown(keyword: str) -> str:
    if nearest := difflib.get_close_matches(keyword.lower(), _SPELLING, n=1):
        return (
            f"{printable(keyword, 40)} is not an SSH option. Did you mean {_SPELLING[nearest[0]]}?"
        )
    if keyword.isalpha() and len(keyword) <= 32:
        return f"{keyword} is not an SSH option. Remove the line."
    # Not shown, since it may be a line of a key that was pasted into the wrong place.
    return "this is not an SSH option. Remove the line."
