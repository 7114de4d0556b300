"""Read a hop's keys and certificates from their files, which may be replaced during a run."""

from pathlib import Path
from typing import Self

import attrs

from slurmgate.model.errors import InputError
from slurmgate.ssh import files
from slurmgate.ssh.certificates import Certificate
from slurmgate.ssh.hosts import HostConfig
from slurmgate.ssh.keys import MAX_KEY_BYTES, ClientKey


@attrs.frozen
class KeyFiles:
    alias: str
    keys: tuple[Path, ...]
    certificates: tuple[Path, ...]  # from CertificateFile; KEY-cert.pub needs no mention

    @classmethod
    def of(cls, host: HostConfig, origin: str) -> Self:
        if not host.identities:
            raise InputError(
                f"{origin} gives {host.alias} no IdentityFile. "
                "Add one; your own keys and agent are not used."
            )
        keys, certificates = (
            tuple(path.absolute() for path in files.paths(host, settings))
            for settings in (host.identities, host.certificates)
        )
        return cls(host.alias, keys, certificates)

    def read(self, passphrase: str | None = None) -> tuple[ClientKey, ...]:
        """Return what to offer: each key with each of its certificates, and then alone."""
        named = {path: _certificate(path) for path in self.certificates}
        keys: list[ClientKey] = []
        for path in self.keys:
            if (text := files.read(path, MAX_KEY_BYTES)) is None:
                continue  # as OpenSSH does, so that one config can list keys for several machines
            key = ClientKey.parse(text, files.shown(path), passphrase)
            found = (*named.values(), _certificate(certificate_beside(path)))
            keys += [key.certified(c) for c in found if c and c.key == key.public.line]
            keys.append(key)
        if not keys:
            raise InputError(
                f"The key {files.shown(self.keys[0])} does not exist. Correct that IdentityFile."
            )
        for path, certificate in named.items():
            if certificate is None or all(key.certificate != certificate for key in keys):
                raise InputError(
                    f"{files.shown(path)} is missing, or certifies none of the keys of "
                    f"{self.alias}. Correct that CertificateFile."
                )
        return tuple(dict.fromkeys(keys))


def certificate_beside(key: Path) -> Path:
    return Path(f"{key}-cert.pub")


def _certificate(path: Path) -> Certificate | None:
    return Certificate.find(files.read(path, MAX_KEY_BYTES) or "")
