"""Work out what a run executes, with which variables, and in which image."""

import re
from collections.abc import Mapping, Sequence

from attrs import frozen

from slurmgate.config import caches, paths
from slurmgate.config.project import FILE, Project, from_table
from slurmgate.model.clusters import Cluster
from slurmgate.model.errors import InputError
from slurmgate.model.plan import Image, Workload
from slurmgate.model.programs import OWN_KEYS
from slurmgate.model.request import Invocation, Request
from slurmgate.model.settings import (
    MAX_TEXT,
    Layer,
    Settings,
    any_text,
    boolean,
    byte_size,
    choice,
    items,
    table,
    text,
    word,
)

image_digest = word(r"[0-9a-f]{64}", "a SHA-256 in 64 lowercase hex digits")

_OWN_CREDENTIALS = re.compile(
    rf"{OWN_KEYS.pattern}|SLURM_JWT|KUBECONFIG|GOOGLE_APPLICATION_CREDENTIALS|CLOUDSDK_AUTH_.*",
    re.IGNORECASE,
)
_MAX_SECRETS = _MAX_WORDS = 256 << 10
_MAX_SHELL_TEXT = 127 << 10  # Linux takes 128 KiB in one argument, and slurmgate adds a few lines
_identifier = word(r"[A-Za-z_]\w{0,199}", "a variable name of letters, digits and _")
mount = word(r"/[^:,\n]*(:/[^:,\n]*(:r[ow])?)?", "written /there, /there:/here or /there:/here:ro")


@frozen(kw_only=True)
class _ImageTable:
    runtime: str | None = None
    build: str | None = None
    name: str | None = None
    mounts: Sequence[str] | None = None


def resolve(project: Project, request: Request, settings: Settings, suite: str | None) -> Workload:
    commands = settings.each("command", _command)
    script = settings.get("script", text, None)
    if script and len(commands) > (request.command is not None):
        raise InputError(f"{FILE}: [suites.{suite}] has both a command and a script. Keep one.")
    if not commands and not script:
        suites = ", ".join(project.config.suites)
        advice = (
            f"or name a --suite ({suites})"
            if suites and not suite
            else f"or add one to a suite in {FILE}"
        )
        raise InputError(f"There is nothing to run. Put a command after --, {advice}.")
    command = commands[0] if commands else None
    layers = settings.each("env", table(_variable, any_text))
    env = {name: value for layer in reversed(layers) for name, value in layer.items()}
    secrets = _secret_names(request, settings)
    for name in env.keys() & set(secrets):
        raise InputError(f"{name} is both a variable and a secret. Keep it as one of them.")
    work = Workload(
        argv=command if isinstance(command, tuple) else (),
        shell=command if isinstance(command, str) else None,
        script=project.read_text(script) if script and not command else None,
        setup="\n".join(settings.get("setup", items(any_text), ())) or None,
        env=env,
        secrets=secrets,
        workdir=paths.workdir(settings),
        image=_image(project, settings, suite),
        caches=caches.resolve(project, settings, secrets),
        git=settings.get("git", boolean, False),
    )
    in_one_shell = (work.setup, None if work.image else work.shell)
    if sum(map(byte_size, filter(None, in_one_shell))) > _MAX_SHELL_TEXT:
        raise InputError(
            "The setup lines and the command are over 127 KiB together, the most that a shell "
            "can be given. Move them into a committed script."
        )
    return work


def secret_values(names: Sequence[str], request: Request, invocation: Invocation) -> dict[str, str]:
    given = request.secret or {}
    values = {name: given.get(name) or invocation.secret_source.get(name) or "" for name in names}
    for name, value in values.items():
        # These messages, unlike those of other settings, must never show the value.
        if not isinstance(value, str) or "\0" in value or byte_size(value) > MAX_TEXT:
            raise InputError(f"The secret {name} must be text of at most 64 KiB, with no NUL.")
        if not value.strip():
            raise InputError(
                f"The secret {name} has no value. Set that variable where slurmgate runs; in "
                "Python, pass it in the request's `secret`."
            )
        if (token := (request.forge_token or "").strip()) and token in value:
            raise InputError(
                f"The secret {name} holds the forge's token, which never reaches a job. Give the "
                "job a token of its own."
            )
    if sum(map(byte_size, values.values())) > _MAX_SECRETS:
        raise InputError("The secrets are over 256 KiB in all. Keep large ones on the cluster.")
    return values


def _secret_names(request: Request, settings: Settings) -> tuple[str, ...]:
    if not isinstance(request.secret, Mapping | None):
        raise InputError("`secret` must map each name to its value.")
    for name in request.secret or ():
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InputError("--secret takes only a variable's name. Its value is read from there.")
    names = sorted({*(request.secret or ()), *settings.get("secrets", items(_identifier), ())})
    for name in filter(_OWN_CREDENTIALS.fullmatch, names):
        raise InputError(
            f"{name} is slurmgate's own credential or setting, and never reaches a job."
        )
    return tuple(names)


def _command(value: object) -> str | tuple[str, ...]:
    if isinstance(value, str):
        return text(value)
    if isinstance(value, list | tuple) and 0 < len(value) <= _MAX_WORDS // 4:
        words = (text(value[0]), *map(any_text, value[1:]))
        if sum(byte_size(word) + 1 for word in words) <= _MAX_WORDS:
            return words
    raise ValueError("it must be a string, or a list of words of at most 256 KiB")


def _variable(value: object) -> str:
    if (name := _identifier(value)).startswith("SLURMGATE_JOB_"):
        raise ValueError(f"{name} is for slurmgate to set")
    return name


def _image(project: Project, settings: Settings, suite: str | None) -> Image | None:
    reuse = settings.get("reuse_image_sha", image_digest, None)
    # Skip the back end's `image` setting: it names the machine's image, not the suite's.
    own = Settings([layer for layer in settings.layers if not isinstance(layer.values, Cluster)])
    written = own.get("image", lambda value: value, None)
    if written is None:
        if reuse:
            raise InputError(f"--reuse-image-sha needs a suite with an image table in {FILE}.")
        return None
    where = f"suites.{suite}.image"
    image = Settings(
        [Layer(from_table(_ImageTable, written, where), lambda key: f"{FILE}: [{where}] {key}")]
    )
    build = image.get("build", text, None)
    name = image.get("name", word(r"[^-\s].*", "a path or a registry reference"), None)
    if bool(build) == bool(name) and (build or not reuse):
        raise InputError(f"{FILE}: [{where}] needs either build, a script, or name, a ready image.")
    return Image(
        runtime=image.get("runtime", choice("apptainer", "pyxis"), "apptainer"),
        name=None if reuse else name,
        build=project.read_text(build) if build and not reuse else None,
        reuse=reuse,
        mounts=image.get("mounts", items(mount), ()),
    )
