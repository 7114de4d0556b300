"""What becomes of a Job template, and what is said about it."""

import json
from pathlib import Path

import pytest
import yaml

from slurmgate import InputError, Kubernetes
from slurmgate.backends.kubernetes import manifest, overrides
from slurmgate.config import pods
from slurmgate.model.plan import Resources

EXAMPLE = (Path(__file__).parents[3] / "examples/tpu-job.yaml").read_text()
EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def build(template=None, asked=None, **settings):
    """Return the pod's template, and the warnings."""
    chosen = manifest.KubernetesSettings.of(Kubernetes(**settings))
    resources = Resources(template=template and json.dumps(template), **asked or {})
    job = manifest.job(chosen, resources, "key", "digest", 1, None, 60)
    return job["spec"]["template"], "\n".join(overrides.warnings(chosen, template or {}, job))


def job(main=None, spec=None, **pod):
    containers = [{"image": "python", **(main or {})}]
    return {"spec": {**(spec or {}), "template": {"spec": {"containers": containers, **pod}}}}


def test_the_templates_security_stands_as_written():
    pod, said = build(yaml.safe_load(EXAMPLE), security="template", entrypoint="/start.sh")

    assert not {"securityContext", "automountServiceAccountToken"} & pod["spec"].keys()
    assert pod["spec"]["containers"][0]["securityContext"] == {"privileged": True}
    assert said == "slurmgate overrides these in the template: containers[0].args."


def test_by_default_what_is_added_and_dropped_is_said_with_the_fix():
    pod, said = build(yaml.safe_load(EXAMPLE))

    assert pod["spec"]["securityContext"]["runAsUser"] == 1000
    for words in ("user 1000", 'security = "template"', "args", "[kubernetes] entrypoint"):
        assert words in said
    assert build(job(), security="restricted")[1] == build(image="python")[1] == ""


def test_a_template_that_names_root_gets_it_by_default_too():
    pod, _ = build(job({"securityContext": {"runAsUser": 0}}))

    assert pod["spec"]["securityContext"]["runAsNonRoot"] is False


def test_everything_that_is_overridden_is_named():
    main = {"command": ["sh", "-c"], "livenessProbe": {"a": 1}, "resources": {"limits": {"cpu": 1}}}
    spec = {"backoffLimit": 2, "activeDeadlineSeconds": 9, "completionMode": "Indexed"}
    template = job(main, spec, hostPID=True, restartPolicy="OnFailure", serviceAccountName="a")

    _, said = build(template, {"cpus": 2}, security="template", image="b", service_account="c")

    named = said.splitlines()[0].partition(": ")[2].rstrip(".").split(", ")
    assert {path.rpartition(".")[2] for path in named} == {
        *("command", "livenessProbe", "cpu", "image", *spec),
        *("hostPID", "restartPolicy", "serviceAccountName"),
    }


def test_template_security_needs_a_template():
    with pytest.raises(InputError, match="no template is named"):
        build(image="python", security="template")


@pytest.mark.parametrize(
    ("topology", "count", "fits"),
    [
        *[("2x4", {}, True), ("2x2x1", {}, True), ("1x1", {}, True)],
        *[("4x4", {}, False), ("4x4", {"count": 4}, False), ("2x4", {"count": 4}, False)],
        ("2x2x2", {}, False),
    ],
)
def test_a_slice_of_several_vms_is_refused_for_xpk(topology, count, fits):
    asked = {"tpu": pods.tpu({"accelerator": "tpu", "topology": topology, **count})}
    if fits:
        assert topology in build(None, asked, image="a")[0]["spec"]["nodeSelector"].values()
    else:
        with pytest.raises(InputError, match="--backend xpk"):
            build(None, asked, image="a")


def test_a_templates_own_slice_is_checked_too():
    with pytest.raises(InputError, match="--backend xpk"):
        build(yaml.safe_load(EXAMPLE.replace("2x2", "4x4")))


@pytest.mark.parametrize(
    ("selector", "setting", "note"),
    [
        ({}, None, "false"),
        ({}, True, "true"),
        ({"cloud.google.com/gke-spot": "true"}, None, None),
        ({"cloud.google.com/gke-spot": "true"}, False, "false"),
    ],
)
def test_whether_the_autoscaler_may_evict(selector, setting, note):
    pod, _ = build(None, {"node_selector": selector}, image="a", safe_to_evict=setting)

    assert pod["metadata"]["annotations"].get(EVICT) == note
