"""A runner with a RunPod account of its own."""

import os

import pytest

import slurmgate
from tests.support.labs import can_unshare
from tests.support.runner import Runner
from tests.support.runpod.service import SMALL, FakeRunPod

NEEDS_ROOT = pytest.mark.skipif(
    not os.environ.get("CI") and not can_unshare(), reason="pods need root, for namespaces"
)
IMAGE = "runpod/base:stand-in"


class Account(Runner):
    """On leaving, it ends its commands and every pod."""

    def __init__(self, folder):
        super().__init__(folder)
        self.api = FakeRunPod(folder)
        self.env = {"RUNPOD_API_KEY": self.api.key, "RUNPOD_API_URL": self.api.url}
        self.connection = ["--backend", "runpod"]
        self.configure_pods()

    def __exit__(self, *exception):
        super().__exit__(*exception)
        self.api.close()
        if self.api.log.exists():
            print(self.api.log.read_text(errors="replace")[-4000:])  # shown if the test failed

    def configure_pods(self, gpu_types=(SMALL,), **settings):
        settings = {"gpu_types": list(gpu_types), **settings}
        lines = [f"{name} = {value!r}\n" for name, value in settings.items()]
        self.configure("[runpod]\n" + "".join(lines))

    def cluster(self, **settings):
        access = {"api_key": self.api.key, "api_url": self.api.url}
        return slurmgate.RunPod(**access | {"image": IMAGE, "gpu_types": [SMALL]} | settings)
