"""What goes into a Job and what comes out of it, on a real API server and kubelet."""

import base64
import hashlib
import json
import random
from pathlib import Path

import pytest
import yaml

from tests.support.kube import images, settings
from tests.support.kube.tenant import HELD, documented

pytestmark = [pytest.mark.extended, pytest.mark.kubernetes]

TPU_JOB = Path(__file__).parents[2] / "examples/tpu-job.yaml"
TPU_LABELS = {
    "cloud.google.com/gke-tpu-accelerator": "tpu-lab-podslice",
    "cloud.google.com/gke-tpu-topology": "2x2",
}
TPU_SUITE = f"""
[suites.tpu]
command = {json.dumps(HELD)}
cpus = 1
memory = "256M"
tpu = {{accelerator = "tpu-lab-podslice", topology = "2x2", count = 4}}
node_selector = {{"kubernetes.io/os" = "linux"}}
tolerations = [{{key = "google.com/tpu", operator = "Exists", effect = "NoSchedule"}}]
"""


@pytest.fixture
def tpu_node(kube):
    def offer(count, labels):
        for part, options in (
            ({"status": {"capacity": count, "allocatable": count}}, ["--subresource=status"]),
            ({"metadata": {"labels": labels}}, []),
        ):
            kube.kubectl(
                "patch", "node", settings.NODE, "--type=merge", "-p", json.dumps(part), *options
            )

    try:
        offer({"google.com/tpu": "4"}, TPU_LABELS)
        yield
    finally:
        offer({"google.com/tpu": None}, dict.fromkeys(TPU_LABELS))


@pytest.mark.timeout(1200)
def test_a_200_mb_tree_goes_in_and_a_15_mb_log_comes_out_whole(tenant):
    noise = random.Random(1)
    files = {f"data/{n:02}.bin": noise.randbytes(10 << 20) for n in range(20)}
    tenant.repo.git("config", "core.compression", "0")
    tenant.repo.commit(files)
    lines = "python3 -c 'for n in range(150_000): print(f\"{n:099}\")'"

    run = tenant.start(f"sha256sum data/* > sums; {lines}", "--artifact", "sums")
    run.process.wait(1000)  # on a busy machine, longer than a command is usually given
    run.wait(0)

    sums = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    assert (tenant.output / "artifacts/sums").read_text() == sums
    whole = tenant.log() == "".join(f"{n:099}\n" for n in range(150_000))
    assert whole, f"{len(tenant.log())} bytes of 15,000,000"
    assert tenant.result()["transfer"]["sent_bytes"] >= 200 << 20
    assert not tenant.leftovers()


def test_a_tpu_request_schedules_on_a_node_that_offers_one(tpu_node, tenant):
    tenant.configure_jobs(TPU_SUITE)

    run = tenant.hold("--suite", "tpu", script=None)

    spec = tenant.only("pods")["spec"]
    assert spec["nodeName"] == settings.NODE
    assert spec["nodeSelector"] == TPU_LABELS | {"kubernetes.io/os": "linux"}
    tolerated = {"key": "google.com/tpu", "operator": "Exists", "effect": "NoSchedule"}
    assert tolerated in spec["tolerations"]
    asked = [container["resources"].get("requests", {}) for container in spec["containers"]]
    [main] = [each for each in asked if "google.com/tpu" in each]
    assert (main["google.com/tpu"], main["cpu"], main["memory"]) == ("4", "1", str(256 << 20))
    tenant.let_go(run)
    run.wait(0)


def test_an_image_without_python_runs_beside_a_workspace_image(tenant):
    tenant.configure_jobs(image=images.BUSYBOX, workspace_image=images.PYTHON)
    tenant.shell = "sh"
    script = 'command -v python3 || echo "no python, $TOKEN"; cp README copy; exit 3'
    flags = ["--artifact", "copy", "--secret", "TOKEN"]

    tenant.run(script, *flags, env={"TOKEN": "hunter2-hunter2"}, expect=1)

    assert tenant.log() == "no python, ***\n"
    assert tenant.result()["exit_code"] == 3
    assert (tenant.output / "artifacts/copy").read_text() == "sample\n"
    assert not tenant.leftovers()


def test_an_image_without_python_alone_is_told_the_fix(tenant):
    tenant.configure_jobs(image=images.BUSYBOX)

    run = tenant.run("true", expect=7)

    assert "workspace_image" in run.text
    assert not tenant.leftovers()


def test_the_job_ends_by_itself_and_holds_no_secret(tenant):
    secret = "hunter2-hunter2"
    limits = ["--queue-timeout", "10m", "--time-limit", "20m", "--controller-timeout", "40m"]
    script = f'test "${{#TOKEN}}" = {len(secret)} || exit; {HELD}'

    run = tenant.hold(*limits, "--secret", "TOKEN", script=script, env={"TOKEN": secret})

    job = tenant.only("jobs")
    assert tenant.key in job["metadata"]["labels"].values()
    assert job["spec"]["backoffLimit"] == 0
    notes = job["spec"]["template"]["metadata"]["annotations"]
    assert notes["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert job["spec"]["template"]["spec"]["restartPolicy"] == "Never"
    assert 30 * 60 <= job["spec"]["activeDeadlineSeconds"] <= 2 * 3600
    assert 0 <= job["spec"]["ttlSecondsAfterFinished"] <= 86400
    stored = json.dumps(tenant.objects("jobs,pods,secrets,configmaps,events"))
    assert secret not in stored
    assert base64.b64encode(secret.encode()).decode() not in stored
    tenant.let_go(run)
    run.wait(0)


def test_the_workload_has_a_user_name_and_finds_a_driver_mounted_as_on_gke(tenant):
    mount = {"name": "driver", "mountPath": "/usr/local/nvidia/lib64"}
    pod = {
        "containers": [{"volumeMounts": [mount]}],
        "volumes": [{"name": "driver", "emptyDir": {}}],
    }
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}}
    tenant.configure_jobs(files={"job.json": json.dumps(job)}, template="job.json")

    tenant.run("echo $USER ${LD_LIBRARY_PATH##*:} ${PATH##*:}")

    assert tenant.log() == "slurmgate /usr/local/nvidia/lib64 /usr/local/nvidia/bin\n"


def test_what_kubernetes_would_expand_stays_text(tenant):
    words = ["$$", "$(PATH)", "$$(PATH)", "$(HOSTNAME)", "$(SLURMGATE_JOB_KEY)"]
    named = ["--run-key", tenant.key, "--output", tenant.output, "--env", "TEXT=$$ $(PATH)"]
    command = ["sh", "-c", 'printf "%s\\n" "$TEXT" "$@"', "sh", *words]

    tenant.cli("run", *tenant.connection, *named, "--", *command)

    assert tenant.log().splitlines() == ["$$ $(PATH)", *words]


@pytest.mark.parametrize("name", ["ci/job.json", "ci/job.yaml"])
def test_a_template_comes_from_the_controller_commit(tenant, name):
    text = documented("Job")
    if name.endswith(".json"):
        text = json.dumps(yaml.safe_load(text))
    candidate = tenant.repo.commit({name: text.replace("vision", "candidate")})
    controller = tenant.configure_jobs(files={name: text}, template=name)
    (tenant.repo.path / name).write_text(text.replace("vision", "uncommitted"))
    commits = ["--controller-sha", controller, "--source-sha", candidate]

    run = tenant.hold(*commits, script=f'touch /dev/shm/x && echo "team $TEAM"; {HELD}')

    assert tenant.only("jobs")["metadata"]["labels"]["team"] == "vision"
    assert "shm" in [volume["name"] for volume in tenant.only("pods")["spec"]["volumes"]]
    tenant.let_go(run)
    run.wait(0)
    assert tenant.log().startswith("team vision\n")
    assert not tenant.leftovers()


def configure_entrypoint(tenant, script, job, **settings):
    """The lab's images have no entrypoint, so this one comes from a ConfigMap."""
    tenant.kubectl("create", "configmap", "start", f"--from-literal=start.sh={script}")
    pod = job["spec"]["template"]["spec"]
    pod.setdefault("volumes", []).append({"name": "start", "configMap": {"name": "start"}})
    mounts = pod["containers"][0].setdefault("volumeMounts", [])
    mounts.append({"name": "start", "mountPath": "/opt"})
    settings |= {"template": "job.json", "entrypoint": ["bash", "/opt/start.sh"]}
    tenant.configure_jobs(files={"job.json": json.dumps(job)}, **settings)


def test_the_example_tpu_job_runs_as_root_through_its_entrypoint(tpu_node, tenant):
    level = "pod-security.kubernetes.io/enforce=privileged"
    tenant.kubectl("label", "--overwrite", "namespace", tenant.namespace, level)
    job = yaml.safe_load(TPU_JOB.read_text())
    pod = job["spec"]["template"]["spec"]
    pod["nodeSelector"] = TPU_LABELS
    # A privileged container would get this machine's devices. Root with one more right will do.
    pod["containers"][0]["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}
    script = 'export CONDA_DEFAULT_ENV=xla; cd /; exec "$@"'
    configure_entrypoint(tenant, script, job, security="template")
    workload = 'chown 7 README && echo "$(id -u) $CONDA_DEFAULT_ENV $PJRT_DEVICE"'

    run = tenant.run(workload)

    assert tenant.log() == "0 xla TPU\n"
    assert "containers[0].args" in run.text
    assert not tenant.leftovers()


@pytest.mark.parametrize(
    ("script", "workload", "code"),
    [("$@; true", "true; exit 3", 3), ("true", "true", 1), ('"$@"; exit 4', "true", 4)],
    ids=["loses the status", "skips the workload", "fails afterwards"],
)
def test_an_entrypoint_cannot_make_a_pass(tenant, script, workload, code):
    configure_entrypoint(tenant, script, yaml.safe_load(documented("Job")))

    tenant.run(workload, expect=1)

    assert tenant.result()["exit_code"] == code
