"""Runs xpk and gcloud on this machine, and lists the project's clusters."""

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence

import trio
from attrs import evolve, frozen

from slurmgate.backends.base import UnansweredError
from slurmgate.backends.kubectl import Kubectl, Object
from slurmgate.backends.local_programs import run_locally
from slurmgate.backends.xpk import ownership
from slurmgate.backends.xpk.ownership import XpkMarker
from slurmgate.backends.xpk.settings import XpkSettings
from slurmgate.model.errors import InfrastructureError, InputError
from slurmgate.model.programs import find_program
from slurmgate.model.text import printable
from slurmgate.workspace.commands import Completed

_QUIET = {
    "TELEMETRY_ENABLED": "false",
    "DEPENDENCY_AUTO_DOWNLOAD": "false",
    "PIP_NO_INDEX": "1",  # xpk asks pip for a newer xpk
    "CLOUDSDK_CORE_DISABLE_PROMPTS": "1",
    "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
    "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
    "PYTHONUNBUFFERED": "1",
}
_GCLOUD_TIMEOUT = 120.0


@frozen
class GkeCluster:
    name: str
    location: str
    status: str
    identity: str  # tells it from an earlier one of that name
    has_dns_endpoint: bool
    marker: XpkMarker | None

    @classmethod
    def of(cls, found: Object) -> "GkeCluster":
        dns = found.get("controlPlaneEndpointsConfig", {}).get("dnsEndpointConfig", {})
        return cls(
            name=found["name"],
            location=found["location"],
            status=found.get("status", ""),
            identity=f"{found['name']} {found.get('id')} {found.get('createTime')}",
            has_dns_endpoint=bool(dns.get("allowExternalTraffic")),
            marker=ownership.in_labels(found["name"], found.get("resourceLabels") or {}),
        )

    @property
    def is_reachable(self) -> bool:
        return self.status in ("RUNNING", "RECONCILING", "DEGRADED")


class Cloud:
    def __init__(self, settings: XpkSettings) -> None:
        self.settings = settings
        self._kubectls: dict[str, Kubectl] = {}

    async def clusters(self) -> list[GkeCluster]:
        """List the clusters that xpk would consider: those in the zone and in its region."""
        settings = self.settings
        listed = await self._gcloud("list")
        if "did not respond" in listed.stderr and settings.region in listed.stderr:
            raise UnansweredError(failure("gcloud's list of clusters", listed))
        try:
            found = [GkeCluster.of(each) for each in json.loads(listed.stdout)]
        except (ValueError, TypeError, KeyError, AttributeError):
            raise UnansweredError("gcloud did not list the clusters as JSON.") from None
        here = (each for each in found if each.location in (settings.zone, settings.region))
        return sorted(here, key=lambda each: each.location != settings.zone)  # as xpk prefers

    async def cluster(self, name: str) -> GkeCluster | None:
        return next((each for each in await self.clusters() if each.name == name), None)

    async def kubectl(self, cluster: GkeCluster) -> Kubectl:
        if cluster.identity not in self._kubectls:
            folder = tempfile.mkdtemp(prefix="slurmgate-xpk-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            where = [f"--location={cluster.location}"]
            if cluster.has_dns_endpoint:
                where.append("--dns-endpoint")
            await self._gcloud("get-credentials", cluster.name, *where, folder=folder)
            self._kubectls[cluster.identity] = Kubectl(None, "default", _environment(folder))
        return self._kubectls[cluster.identity]

    async def run(self, argv: Sequence[str], timeout: float, folder: str = "") -> Completed:
        """Run a tool and mask secrets in its output. It gets a scratch folder, as xpk litters."""
        command = [program(argv[0]), *argv[1:]]
        with tempfile.TemporaryDirectory(
            prefix="slurmgate-xpk-", ignore_cleanup_errors=True
        ) as scratch:
            environment = _environment(folder or scratch)
            done = await run_locally(command, environment, timeout=timeout, cwd=scratch)
        mask = self.settings.mask
        # What gcloud prints on stdout is parsed, and never shown.
        stdout = mask(done.stdout) if argv[0] == "xpk" else done.stdout
        return evolve(done, stdout=stdout, stderr=mask(done.stderr))

    async def run_with_retry(self, argv: Sequence[str], folder: str = "") -> Completed:
        """Run a gcloud command that is safe to repeat. One glitch must not leave a cluster."""
        done = await self.run(argv, _GCLOUD_TIMEOUT, folder)
        if done.status != 0:
            await trio.sleep(1)
            done = await self.run(argv, _GCLOUD_TIMEOUT, folder)
        return done

    async def _gcloud(self, *arguments: str, folder: str = "") -> Completed:
        common = (f"--project={self.settings.project}", "--format=json")
        argv = ["gcloud", "container", "clusters", *arguments, *common]
        done = await self.run_with_retry(argv, folder)
        if done.status != 0:
            raise InfrastructureError(
                failure(f"gcloud container clusters {arguments[0]}", evolve(done, stdout=""))
                + " Check gcloud's login, and the project under [xpk]."
            )
        return done


def program(name: str) -> str:
    if (path := find_program(name)) is None:
        raise InputError(f"{name} is not on PATH, and the xpk back end needs it. Install it.")
    return path


def failure(what: str, done: Completed) -> str:
    """Describe a failed command. xpk prints the cause on either stream, often not last."""
    lines = [line.strip() for line in f"{done.stdout}\n{done.stderr}".splitlines() if line.strip()]
    errors = [line for line in lines[-200:] if "error" in line.lower()]
    words = "; ".join(printable(line, 300) for line in dict.fromkeys(errors[-4:] + lines[-2:]))
    ending = "took too long" if done.status is None else "failed"
    return f"{what} {ending}: {words.rstrip('.') or 'it said nothing'}."


def _environment(folder: str) -> dict[str, str]:
    return {**os.environ, **_QUIET, "KUBECONFIG": f"{folder}/kubeconfig", "TMPDIR": folder}
