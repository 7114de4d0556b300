"""A runner whose PATH has the real xpk, the lab's kubectl and a stand-in gcloud."""

import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.kube import images
from tests.support.runner import Runner
from tests.support.xpk import controllers, install
from tests.support.xpk.project import NAME, NAMESPACE_PREFIX, REGION, ZONE, Project

MARKS = [pytest.mark.extended, pytest.mark.kubernetes]
EXISTING, DEVICE_TYPE = "team-cluster", "v4-8"

_REPOSITORY = Path(__file__).resolve().parents[3]
# All clusters share one API server, so the namespace "default" of each is one of its own.
_KUBECTL = f"""
own=$(grep -osm1 '{NAMESPACE_PREFIX}[0-9a-f]\\{{16\\}}' "$KUBECONFIG" | head -n1)
previous=
for word do
    shift
    case "$previous $word" in
        *" --namespace=default") word=--namespace=$own ;;
        "-n default" | "--namespace default") word=$own ;;
    esac
    set -- "$@" "$word"
    previous=$word
done
"""


class Rig(Runner):
    """On leaving, it ends its commands and controllers, and deletes every cluster."""

    def __init__(self, kube, folder):
        super().__init__(folder)
        self.kube = kube
        self.project = Project(folder / "google")
        self.bin_dir = self.project.folder / "bin"
        self.connection = ["--backend", "xpk"]
        self.env = {"PATH": f"{self.bin_dir}:{os.environ['PATH']}"}
        self._write_project()
        kinds = json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": [*controllers.definitions()]}
        )
        kube.kubectl("apply", "--server-side", "--filename=-", stdin=kinds)
        kube.kubectl("wait", "--for=condition=Established", "--filename=-", stdin=kinds)
        self._controllers = subprocess.Popen(self._module("controllers"))

    def __exit__(self, *exception):
        super().__exit__(*exception)
        healthy = self._controllers.poll() is None
        self._controllers.kill()
        self._controllers.wait()
        with self.project.changing() as state:
            state["faults"] = {}
        for name in self.clusters():
            self._gcloud("delete", name)
        assert healthy, "the stand-in controllers died"

    def configure_xpk(self, **settings):
        """Without `cluster`, each run makes its own."""
        usual = {"project": NAME, "zone": ZONE, "image": images.PYTHON, "device_type": DEVICE_TYPE}
        lines = [f"{name} = {json.dumps(value)}\n" for name, value in (usual | settings).items()]
        self.configure("[xpk]\n" + "".join(lines))

    def add_cluster(self, name=EXISTING, labels=""):
        self._gcloud("create", name, f"--labels={labels}")
        return name

    def add_workload(self, name, cluster=EXISTING, command="sleep 600"):
        what = [f"--docker-image={images.PYTHON}", f"--device-type={DEVICE_TYPE}"]
        named = [f"--workload={name}", f"--command={command}", "--skip-validation"]
        return self.xpk("workload", "create", *self.where(cluster), *what, *named)

    def where(self, cluster=EXISTING):
        return [f"--project={NAME}", f"--zone={ZONE}", f"--cluster={cluster}"]

    def xpk(self, *arguments, expect=0):
        return self._tool("xpk", *arguments, expect=expect)

    @contextlib.contextmanager
    def fault(self, name, value=True):
        """no_quota, slow_node_pools, broken_control_plane, or refuse={gcloud command: message}."""
        with self.project.changing() as state:
            state["faults"][name] = value
        yield
        with self.project.changing() as state:
            del state["faults"][name]

    def clusters(self):
        return self.project.read()["clusters"]

    def calls(self, program, *start):
        made = [call for call in self.project.read()["calls"] if call["program"] == program]
        return [call for call in made if tuple(call["arguments"][: len(start)]) == start]

    def namespace(self, cluster=EXISTING):
        return NAMESPACE_PREFIX + self.clusters()[cluster]["id"]

    def objects(self, cluster=EXISTING, kinds="jobsets,workloads,jobs,pods,secrets,configmaps"):
        where = f"--namespace={self.namespace(cluster)}"
        found = json.loads(self.kube.kubectl("get", kinds, where, "--output=json"))["items"]
        return [each for each in found if each["metadata"]["name"] != "kube-root-ca.crt"]

    def _gcloud(self, *arguments):
        where = [f"--project={NAME}", f"--location={REGION}"]
        return self._tool("gcloud", "container", "clusters", *arguments, *where)

    def _tool(self, name, *arguments, expect=0):
        home = self.project.folder / "home"
        done = subprocess.run(
            [self.bin_dir / name, *arguments],
            env={"PATH": self.env["PATH"], "HOME": str(home), "TMPDIR": str(home)},
            cwd=home,
            input="",
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == expect, done.stdout[-4000:]
        return done.stdout

    def _module(self, name, *arguments):
        python = ["env", f"PYTHONPATH={_REPOSITORY}", sys.executable, "-PSm"]
        return self.kube.enter(
            *python, f"tests.support.xpk.{name}", self.project.folder, *arguments
        )

    def _write_project(self):
        self.bin_dir.mkdir(parents=True)
        (self.project.folder / "home").mkdir()
        self.project.write({"clusters": {}, "faults": {}, "calls": []})
        self.project.kubeconfig.write_text(self.kube.kubeconfig.read_text())
        nobody = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "none")
        (self.project.folder / "nobody.json").write_text(
            json.dumps(nobody | {"type": "authorized_user"})
        )
        programs = {
            "xpk": ("", self._module("launcher", install.python())),
            "gcloud": ("", self._module("gcloud")),
            "kubectl": (_KUBECTL, [str(self.kube.bin_dir / "kubectl")]),
            "gke-gcloud-auth-plugin": ("", ["false"]),  # the lab's kubeconfig has a token
            "pip": ("", ["false"]),  # xpk asks it for the newest version
            "jq": ("", ["false"]),  # only a real create would run it
        }
        for name, (before, argv) in programs.items():
            (self.bin_dir / name).write_text(f'#!/bin/sh\n{before}exec {shlex.join(argv)} "$@"\n')
            (self.bin_dir / name).chmod(0o755)
