"""Turn flags and environment variables into the values that the API takes."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any

import attrs

from slurmgate.config.project import Project, fill
from slurmgate.controller.records import LocalRecord
from slurmgate.model.clusters import (
    CONNECTION_FIELDS,
    KINDS,
    PASSPHRASE_VARIABLE,
    PRIVATE,
    Cluster,
    RunPod,
)
from slurmgate.model.errors import InputError, SlurmgateError
from slurmgate.model.request import Invocation, Request
from slurmgate.model.settings import checked, flag, integer
from slurmgate.model.text import printable

Flags = dict[str, Any]

_CLUSTER_FLAGS = (*CONNECTION_FIELDS, "remote_root")
_VARIABLES = {"ssh_key_passphrase": PASSPHRASE_VARIABLE}
_FORGE_DEFAULTS = ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_API_URL")
# In these pipelines, the CI's own commit is an unreviewed change.
_GITHUB_UNREVIEWED = ("pull_request", "pull_request_review", "pull_request_review_comment")
_GITLAB_UNREVIEWED = ("merge_request_event", "external_pull_request_event")
# Other CI systems set one of these in the build of a proposed change. Some say "false" in the rest.
_CHANGE_VARIABLES = (
    "BITBUCKET_PR_ID",
    "BUILDKITE_PULL_REQUEST",
    "CHANGE_ID",  # Jenkins, in a multibranch pipeline
    "ghprbPullId",  # Jenkins, with the GitHub Pull Request Builder
    "gitlabMergeRequestIid",  # Jenkins, with the GitLab plugin
    "CIRCLE_PULL_REQUEST",
    "CIRCLE_PR_NUMBER",  # from a fork
    "CI_COMMIT_PULL_REQUEST",  # Woodpecker
    "DRONE_PULL_REQUEST",
    "SYSTEM_PULLREQUEST_PULLREQUESTID",  # Azure Pipelines
    "TRAVIS_PULL_REQUEST",
)
_CHANGE_EVENTS = {
    "BUILD_REASON": "PullRequest",  # Azure Pipelines
    "CI_PIPELINE_EVENT": "pull_request",  # Woodpecker
    "DRONE_BUILD_EVENT": "pull_request",
}


def invocation(environment: Mapping[str, str] = os.environ) -> Invocation:
    get = environment.get
    github_job = [get(f"GITHUB_{name}") for name in ("RUN_ID", "RUN_ATTEMPT", "JOB")]
    return Invocation(
        ci_sha=get("GITHUB_SHA") or get("CI_COMMIT_SHA") or None,
        ci_job="/".join(filter(None, github_job)) or get("CI_JOB_ID") or None,
        unreviewed_pipeline=get("GITHUB_EVENT_NAME") in _GITHUB_UNREVIEWED
        or get("CI_PIPELINE_SOURCE") in _GITLAB_UNREVIEWED
        or bool(get("CI_MERGE_REQUEST_ID")),  # a child pipeline has the source parent_pipeline
        pull_request_sign=_pull_request_sign(environment),
        forge_defaults={name: get(name, "") for name in _FORGE_DEFAULTS},
        secret_source=environment,
    )


def _pull_request_sign(environment: Mapping[str, str]) -> str | None:
    signs = [name for name in _CHANGE_VARIABLES if environment.get(name, "") not in ("", "false")]
    signs += [name for name, event in _CHANGE_EVENTS.items() if environment.get(name) == event]
    return signs[0] if signs else None


def signing_key() -> str | None:
    return os.environ.get("SLURMGATE_SIGNING_KEY") or None


def cluster(flags: Flags, backend: str = "slurm") -> Cluster:
    kind = KINDS[flags.get("backend") or backend]
    given = {name: flags[name] for name in _CLUSTER_FLAGS if flags.get(name) is not None}
    for name in given.keys() - attrs.fields_dict(kind).keys():
        raise InputError(f"The {kind.backend} back end has no use for {flag(name)}. Leave it out.")
    if "expected_uid" in given:
        given["expected_uid"] = checked("expected_uid", given["expected_uid"], integer(0, 2**32))
    # RUNPOD_API_KEY is RunPod's own name for it. Others are like SLURMGATE_XPK_RESERVATION.
    prefix = "runpod" if kind is RunPod else f"slurmgate_{kind.backend}"
    for field in attrs.fields(kind):
        if field.metadata == PRIVATE:
            variable = _VARIABLES.get(field.name, f"{prefix}_{field.name}".upper())
            given[field.name] = os.environ.get(variable) or None
    return kind(**given)


def configured_cluster(flags: Flags) -> Cluster:
    """Return the cluster with this checkout's settings.

    A broken config is ignored, because it must not prevent a cancel.
    """
    if not flags.get("served"):
        with contextlib.suppress(SlurmgateError):
            return Project.open(Request(), invocation()).complete(cluster(flags))
    return cluster(flags)


def request(flags: Flags) -> Request:
    given = {
        n: v for n, v in flags.items() if n in attrs.fields_dict(Request) and v not in (None, ())
    }
    if "env" in given:
        given["env"] = dict(map(_assignment, given["env"]))
    if "secret" in given:
        given["secret"] = {name: os.environ.get(name, "") for name in given["secret"]}
    if "pull_request" in given:
        given["pull_request"] = checked("pull_request", given["pull_request"], integer(1, 2**31))
    token = os.environ.get("SLURMGATE_FORGE_TOKEN") or None
    return Request(**given, signing_key=signing_key(), forge_token=token)


def is_addressed(flags: Flags) -> bool:
    return any(flags.get(name) for name in ("ssh_config", "ssh_host"))


def recorded_cluster(flags: Flags, record: LocalRecord | None) -> Cluster:
    """Return the cluster that the flags name, completed by what a run recorded."""
    if record is None or flags["backend"] not in (None, record.backend):
        return configured_cluster(flags)
    given = {name: value for name, value in flags.items() if value is not None}
    recorded = {n: v for n, v in record.settings.items() if n in CONNECTION_FIELDS}
    if is_addressed(flags):
        # Only what belongs to the key is taken over, and only for the same route.
        same = record.has_route_of(cluster(given, record.backend))
        recorded = {n: recorded.get(n) for n in ("ssh_renew", "served")} if same else {}
    return fill(cluster(recorded | given, record.backend), record.cluster)


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(
            printable(f"--env takes NAME=VALUE, not {name!r}. To pass a variable on, use --secret.")
        )
    return name, value
