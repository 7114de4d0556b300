"""Checks first what xpk would find out, or get wrong, only after a cluster has begun to bill."""

import re

from slurmgate.backends.base import CannotStartError
from slurmgate.backends.xpk.cloud import Cloud, failure
from slurmgate.model.errors import InputError

_OLDEST = (1, 14)  # earlier ones start two containers on some hosts, each with half of the chips
_GOOGLE_REGISTRY = re.compile(r"([a-z0-9-]+\.)?gcr\.io/|[a-z0-9-]+-docker\.pkg\.dev/")
_TIMEOUT = 120.0


async def check_version(cloud: Cloud) -> str:
    """Return xpk's version. Raise InputError if it is too old, or cannot be told."""
    done = await cloud.run(["xpk", "version"], _TIMEOUT)
    needed = "Install xpk {}.{} or later.".format(*_OLDEST)
    match = re.search(r"xpk_version: v?((\d{1,9})\.(\d{1,9})[\w.+-]{0,40})", done.stdout, re.ASCII)
    if not match:
        raise InputError(f"{failure('Asking xpk for its version', done)} {needed}")
    if (int(match[2]), int(match[3])) < _OLDEST:
        raise InputError(f"xpk {match[1]} may give a run only half of a host's chips. {needed}")
    return match[1]


async def check_image(cloud: Cloud) -> str:
    """Look the image up as xpk will, and return what is known. Raise if that fails."""
    image, project = cloud.settings.image or "", cloud.settings.project
    if not _GOOGLE_REGISTRY.match(image):
        return f"{image} is not in a registry of Google's, so it was not looked up"
    argv = ["gcloud", "container", "images", "describe", image, f"--project={project}"]
    done = await cloud.run_with_retry(argv)
    if done.status != 0:
        raise CannotStartError.because(
            f"{failure(f'Looking up the image {image}', done)} Push it, correct [xpk] image, or "
            "let gcloud's account read it."
        )
    return f"{image} exists"
