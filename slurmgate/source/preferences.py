"""The few git settings that decide which files belong to a work tree.

This is the one place where git reads a checkout's config and the user's, and only to print them.
Without them, a key that the user ignores in every repository would be sent to the cluster.
"""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from slurmgate.model.errors import InputError
from slurmgate.model.programs import child_environment
from slurmgate.model.text import printable
from slurmgate.source.git import EMPTY, git_program
from slurmgate.source.names import Algorithm, shown
from slurmgate.source.repository import Repository

_MAX_SECONDS = 60


class Preferences(NamedTuple):
    algorithm: Algorithm
    # Besides each folder's .gitignore. A later one wins.
    ignore_files: list[Path]
    ignore_case: bool
    # Whether the file system can hold these.
    executable_bits: bool
    symlinks: bool


def read_preferences(repository: Repository) -> Preferences:
    values = _config(repository)

    def is_on(name: str, default: str) -> bool:
        return values.get(name, default).lower() not in ("false", "no", "off", "0", "")

    usual = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    personal = repository.root / os.path.expanduser(values.get("core.excludesfile", usual))
    ignore_files = (personal, repository.common_dir / "info" / "exclude")
    return Preferences(
        algorithm="sha256" if values.get("extensions.objectformat") == "sha256" else "sha1",
        ignore_files=[file for file in ignore_files if os.path.isfile(file)],
        ignore_case=is_on("core.ignorecase", "false"),
        executable_bits=is_on("core.filemode", "true"),
        symlinks=is_on("core.symlinks", "true"),
    )


def _config(repository: Repository) -> dict[str, str]:
    environment = {
        name: value
        for name, value in child_environment().items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
    }
    try:
        done = subprocess.run(
            [git_program(), f"--git-dir={repository.git_dir}", "config", "--list", "-z"],
            cwd=EMPTY,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_MAX_SECONDS,
            start_new_session=True,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = os.fsdecode(getattr(error, "stderr", None) or str(error)).strip()
        raise InputError(
            f"git cannot read the config of {shown(repository.root)}, which says what is ignored: "
            f"{printable(cause, 300)}. Correct it."
        ) from None
    items = (item.partition("\n") for item in os.fsdecode(done.stdout).split("\0"))
    return {name: value if has_value else "true" for name, has_value, value in items}
