"""Runs a repository's workflows with act, on this machine and against a forge on loopback."""

import os

from tests.support.command import Command
from tests.support.conda import require


def run_act(site, project, event, *flags):
    """Return the command once it has ended. Its secrets are the lab's and the project's token."""
    forge = {"SERVER_URL": project.gitea.url, "API_URL": project.api_url}
    forge["REPOSITORY"] = f"owner/{project.name}"
    secrets = site.lab.ci_secrets | {"GITHUB_TOKEN": project.token}

    argv = [require("act") / "act", event, "-P", "ubuntu-latest=-self-hosted"]
    argv += ["--container-daemon-socket", "-", "--no-cache-server", "--action-offline-mode"]
    argv += ["--action-cache-path", site.folder / "act", *flags]
    argv += [f"--env=GITHUB_{name}={value}" for name, value in forge.items()]
    argv += [f"--var=SLURM_UID={site.lab.uid}", *(f"--secret={name}" for name in secrets)]
    variables = os.environ | secrets | {"ACT_DISABLE_VERSION_CHECK": "1"}
    variables["XDG_CONFIG_HOME"] = str(site.folder / "config")
    act = Command(argv, site.repo.path, variables, site.folder)
    try:
        act.process.wait(800)
    finally:
        act.kill()
    return act
