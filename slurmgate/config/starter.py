"""`init`: write a first config and workflow, from the files in `examples/`."""

import json
import re
import subprocess
from pathlib import Path

from attrs import evolve, frozen

from slurmgate import shipped
from slurmgate.config import project
from slurmgate.config.starter_suites import recipe_for
from slurmgate.model.errors import InputError
from slurmgate.model.programs import child_environment
from slurmgate.model.text import printable
from slurmgate.source.git import git_program
from slurmgate.source.repository import read_start, unreadable

_COMMIT = "@[0-9a-f]{40}"
_NO_COMMIT = "@" + "0" * 40
_BRANCH = re.compile(r"(?!-)(?!.*\.\.)[^\s~^:?*\[\\]{1,200}")
_PLAIN_NAME = re.compile(r"[\w .-]+")  # so that it is no expression in a workflow
_SMOKE_SUITE = "# This suite only proves"
_MAX_PIPELINE_BYTES = 1 << 20


@frozen
class CiSystem:
    """A CI system, and how its workflow says where to get slurmgate."""

    example: str
    path: str
    placeholder: str
    repository: str  # a pattern that allows no character special to YAML or a shell
    form: str
    settings: str
    start: str


GITHUB = CiSystem(
    example="github-slurm.yml",
    path=".github/workflows/slurm.yml",
    placeholder="your-org/slurmgate" + _NO_COMMIT,
    repository=r"\w[\w.-]{0,99}(/[\w.-]{1,100}){1,8}",
    form="OWNER/REPOSITORY@SHA",
    settings="the secrets SLURM_SSH_CONFIG, SLURM_SSH_KEY and SLURM_KNOWN_HOSTS, and the variable",
    start="start the workflow Slurm from the Actions tab",
)
PULL_REQUESTS = evolve(
    GITHUB,
    example="github-pull-requests.yml",
    path=".github/workflows/slurm-pull-requests.yml",
    start="comment `/ok to test FULL_SHA` on a pull request",
)
SYNC = evolve(
    GITHUB,
    example="github-sync.yml",
    path=".github/workflows/slurm-sync.yml",
    start="wait for the workflow Slurm sync, or start it from the Actions tab",
)
GITLAB = CiSystem(
    example="gitlab-ci.yml",
    path=".gitlab-ci.yml",
    placeholder="https://git.example.org/your-org/slurmgate" + _NO_COMMIT,
    repository=r"https://[\w.:/~-]{1,300}",
    form="https://HOST/REPOSITORY@SHA",
    settings="the protected variables SLURM_SSH_CONFIG, SLURM_SSH_KEY, SLURM_KNOWN_HOSTS and",
    start="start the job slurm in that branch's pipeline",
)
_GITLAB_INCLUDE = ".gitlab/slurm.yml"


@frozen
class InitResult:
    root: Path
    written: tuple[str, ...]
    kept: tuple[str, ...]
    next_steps: tuple[str, ...]


def initialise(
    folder: Path, system: CiSystem, *, origin: str | None = None, branch: str | None = None
) -> InitResult:
    """Write what is missing at the root of the repository of `folder`, and change no file."""
    if origin is not None and not re.fullmatch(system.repository + _COMMIT, origin, re.ASCII):
        raise InputError(
            f"--from must have the form {system.form}, with a full commit SHA: "
            "a branch or tag could be moved to code that then holds your keys."
        )
    top = _git(folder, "rev-parse", "--show-toplevel")
    if not top:
        raise InputError("This folder is not in a git checkout. Run init inside your project.")
    root = Path(top)
    branch = branch or default_branch(root)
    if not (_BRANCH.fullmatch(branch) and branch.isprintable()):
        raise InputError(f"'{printable(branch, 60)}' is not a branch name. Give one with --branch.")

    workflow = _GITLAB_INCLUDE if system is GITLAB and _has_other_pipeline(root) else system.path
    config = shipped.example("slurmgate.toml")
    listed = _git(root, "-c", "core.fsmonitor=false", "ls-files", "-z", "-co", "--exclude-standard")
    if recipe := recipe_for(root, listed.split("\0")):
        config = config.partition(_SMOKE_SUITE)[0] + recipe
    files = {
        "slurmgate.toml": config.replace('["main"]', json.dumps([branch], ensure_ascii=False)),
        workflow: shipped.example(system.example).replace(
            system.placeholder, origin or system.placeholder
        ),
    }
    steps = []
    if system is PULL_REQUESTS:
        suite = json.dumps(_first_suite(root, files["slurmgate.toml"]), ensure_ascii=False)
        files[workflow] = files[workflow].replace('suite: "smoke"', f"suite: {suite}")
        steps.append(f"In {workflow}, check that {suite} is the suite for pull requests.")
    if system is SYNC:
        trusted = json.dumps(branch, ensure_ascii=False)
        files[workflow] = files[workflow].replace('branch: "main"', f"branch: {trusted}")
        files["slurmgate.toml"] = re.sub(
            r"(?m)^\[suites\.\w+\]$",
            r'\g<0>\non = ["push", "pull_request"]',
            files["slurmgate.toml"],
        )
    written = tuple(name for name, text in files.items() if _create(root / name, text))
    if workflow in written and origin is None:
        steps.append(f"In {workflow}, fill in WHERE SLURMGATE COMES FROM, as {system.form}.")
    if workflow == _GITLAB_INCLUDE:
        steps.append(
            f"Add `include: {workflow}` to {system.path}, and give its job one of your stages."
        )
    steps += [
        "Get the cluster's host keys with `slurmgate pin HOST`, and check them with the site.",
        f"Make a protected environment named slurm, with {system.settings} SLURM_UID.",
        f"{'Check the suite' if recipe else 'Put your tests'} in slurmgate.toml, and try "
        "`slurmgate run --dry-run --allow-unreviewed`.",
        f"Merge the files into {branch}, and {system.start}.",
    ]
    return InitResult(root, written, tuple(n for n in files if n not in written), tuple(steps))


def is_checkout(folder: Path) -> bool:
    return bool(_git(folder, "rev-parse", "--show-toplevel"))


def origin_of(folder: Path) -> str:
    """The address of the checkout's origin, or an empty string."""
    return _git(folder, "config", "--get", "remote.origin.url")


def default_branch(root: Path) -> str:
    if remote := _git(root, "symbolic-ref", "-q", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    usual = (n for n in ("main", "master") if _git(root, "show-ref", f"refs/heads/{n}"))
    return next(usual, "") or _git(root, "branch", "--show-current") or "main"


def _first_suite(root: Path, starter: str) -> str:
    """Name the first suite of the project's own config, or else of the one that init writes."""
    try:
        data = read_start(root / project.FILE, project.MAX_CONFIG + 1)
    except OSError as error:
        raise unreadable(root / project.FILE, error) from None
    suites = project.parse(starter.encode() if data is None else data).suites
    if not (name := next((name for name in suites if _PLAIN_NAME.fullmatch(name)), None)):
        raise InputError(f"{project.FILE} has no suite for the workflow to run. Write one first.")
    return name


def _has_other_pipeline(root: Path) -> bool:
    path = root / GITLAB.path
    try:
        with path.open("rb") as file:
            return b"-m slurmgate run" not in file.read(_MAX_PIPELINE_BYTES)
    except OSError:
        return False


def _create(path: Path, text: str) -> bool:
    if path.is_symlink() or path.exists():
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise InputError(
            printable(f"{path} cannot be written: {error.strerror}. Check its folder.")
        ) from None
    return True


def _git(folder: Path, *arguments: str) -> str:
    """Run git and return its output, or an empty string if it fails."""
    argv, variables = [git_program(), *arguments], child_environment()
    try:
        done = subprocess.run(argv, cwd=folder, env=variables, capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"git cannot be run: {error.strerror}. Install it.") from None
    return "" if done.returncode else done.stdout.decode(errors="surrogateescape").rstrip("\n")
