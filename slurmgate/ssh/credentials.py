"""`setup-ssh` and `cleanup-ssh`: write the CI's secrets to a private folder, and remove them."""

from pathlib import Path

from slurmgate.model.errors import InputError
from slurmgate.model.text import decode, printable
from slurmgate.ssh import certificates, folder
from slurmgate.ssh.config import MAX_CONFIG_BYTES
from slurmgate.ssh.keys import MAX_KEY_BYTES, ClientKey
from slurmgate.ssh.pins import MAX_KNOWN_HOSTS_BYTES, find_pins
from slurmgate.ssh.route_forms import parse_blocks, render


def write_credentials(
    directory: Path,
    *,
    config: str,
    key: str,
    known_hosts: str,
    gateway_key: str | None,
    certificate: str = "",
    passphrase: str | None = None,
) -> None:
    """Check the route, the keys and every hop's pin, and only then write the folder.

    An encrypted key is written decrypted, so that no later step needs the passphrase.
    """
    blocks = parse_blocks(pasted(config, "SLURM_SSH_CONFIG", MAX_CONFIG_BYTES))
    keys = {"ssh_key": pasted_key(key, "SLURM_SSH_KEY", passphrase, certificate)}
    if gateway_key and gateway_key.strip():
        keys["gateway_key"] = pasted_key(gateway_key, "SLURM_GATEWAY_SSH_KEY", passphrase)
    pinned = tidy_known_hosts(known_hosts)
    for block in blocks.values():
        if not keys.keys() >= set(block.key_files):
            raise InputError(
                f"SLURM_SSH_CONFIG uses the gateway key for {block.hostname}, but "
                "SLURM_GATEWAY_SSH_KEY is empty. Set it, or use the cluster key there."
            )
        find_pins(pinned, "SLURM_KNOWN_HOSTS", block.hostname, block.port, block.host_key_alias)
    route = render(blocks, _absolute(directory))
    folder.write(directory, config=route, known_hosts=pinned, keys=keys)


def remove_credentials(directory: Path) -> None:
    """Remove what `write_credentials` wrote, and the folder too if that leaves it empty."""
    folder.remove(directory)


def pasted(value: str, variable: str, limit: int) -> str:
    """Decode the value of a CI variable, and refuse one that is empty or too large."""
    text = decode(value[: limit + 1].encode(errors="replace"), variable, limit)
    if not text.strip():
        raise InputError(
            f"{variable} is empty or not set. Set it from the CI's secrets, "
            "and check that this job may read them."
        )
    return text


def pasted_key(
    value: str, variable: str, passphrase: str | None, certificate: str = ""
) -> ClientKey:
    """Read a key with its certificate: SLURM_SSH_CERTIFICATE's, or else one that follows it."""
    text = pasted(value, variable, MAX_KEY_BYTES)
    key = ClientKey.parse(text, variable, passphrase)
    if certificate.strip():
        holder = "SLURM_SSH_CERTIFICATE"
        text = pasted(certificate, holder, MAX_KEY_BYTES)
    elif certificates.is_mentioned(text):
        holder = variable
    else:
        return key
    if (found := certificates.Certificate.find(text)) is None:
        raise InputError(
            f"{holder} holds no whole user certificate. Give the one line of the file that ends "
            "in -cert.pub."
        )
    if found.key != key.public.line:
        raise InputError(
            f"The certificate in {holder} is for another key than {variable} "
            f"({key.public.fingerprint}). Give the key and the certificate that belong together."
        )
    return key.certified(found)


def tidy_known_hosts(value: str) -> str:
    if "PRIVATE KEY-----" in value:
        raise InputError("SLURM_KNOWN_HOSTS holds a private key. Give it known_hosts lines.")
    text = pasted(value, "SLURM_KNOWN_HOSTS", MAX_KNOWN_HOSTS_BYTES - folder.MAX_HEADER_BYTES)
    lines = text.replace("\\r\\n", "\n").replace("\\n", "\n").split("\n")
    return "".join(" ".join(line.split()) + "\n" for line in lines if line.strip())


def _absolute(directory: Path) -> Path:
    try:
        path = directory.resolve()
    except (OSError, RuntimeError, ValueError):
        path = directory.absolute()  # writing to it will report what is wrong
    if "${" in str(path) or printable(str(path), 4096) != str(path):
        raise InputError(
            f"An SSH config cannot name the folder {printable(str(path), 300)}. "
            "Choose a path without control characters or '${'."
        )
    return path
