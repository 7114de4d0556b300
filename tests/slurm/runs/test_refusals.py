"""Each failed trust check refuses the run, and nothing reaches the cluster."""

import json

import pytest

import slurmgate
from slurmgate.ssh.credentials import write_credentials
from tests.support.outcomes import evidence
from tests.support.ssh_keys import make_key

CONFIG = '[source]\nbranches = ["main"]\n'


def assert_untouched(site):
    assert not site.jobs()
    assert not site.root.exists()


def assert_refused(site, cluster, request, words):
    with pytest.raises(slurmgate.RefusedError, match=words):
        slurmgate.run(cluster, request)
    assert evidence(site.output, "refused", sealed=None)["jobs"] == []
    assert_untouched(site)


def route(site, **changes):
    secrets = site.lab.ci_secrets
    parts = {
        "config": secrets["SLURM_SSH_CONFIG"],
        "key": secrets["SLURM_SSH_KEY"],
        "gateway_key": secrets["SLURM_GATEWAY_SSH_KEY"],
        "known_hosts": secrets["SLURM_KNOWN_HOSTS"],
    }
    write_credentials(site.folder / "ssh", **parts | changes)
    return site.cluster(ssh_config=site.folder / "ssh" / "config")


def test_a_commit_off_the_branch_even_if_its_own_config_allows_it(site, tmp_path):
    site.configure(CONFIG)
    site.repo.git("switch", "-q", "-c", "topic")
    sha = site.configure('[source]\nbranches = ["topic"]\n')
    controller = site.repo.clone(tmp_path / "controller", branch="main")
    candidate = site.repo.clone(tmp_path / "candidate", branch="topic", depth=1)
    gate = ["--controller-sha", controller.head, "--source-dir", candidate.path]

    run = site.run("true", *gate, "--source-sha", sha, cwd=controller.path, expect=3)

    assert "main" in run.stderr
    evidence(site.output, "refused", sealed=None)
    assert_untouched(site)
    site.finalize("--cancel-if-active", cwd=controller.path)
    evidence(site.output, "refused", sealed=None)


def test_a_controller_sha_that_is_not_the_checkouts(site):
    earlier = site.repo.head
    site.repo.commit({"later": ""})
    request = site.request("true", controller_sha=earlier)
    assert_refused(site, site.cluster(), request, earlier[:12])


def test_a_controller_sha_that_is_not_the_pipelines(site):
    earlier, head = site.repo.head, site.repo.commit({"later": ""})
    site.run("true", "--controller-sha", head, env={"GITHUB_SHA": earlier}, expect=3)
    evidence(site.output, "refused", sealed=None)
    assert_untouched(site)


def test_another_uid(site, lab):
    cluster = site.cluster(expected_uid=lab.uid + 1)
    assert_refused(site, cluster, site.request("true"), f"uid {lab.uid}")


@pytest.mark.parametrize("hop", ["jump_port", "login_port"])
@pytest.mark.parametrize("pin", ["wrong", "missing"])
def test_a_host_key_that_is_not_pinned(site, lab, tmp_path, hop, pin):
    cluster, host = route(site), f"[127.0.0.1]:{getattr(lab, hop)}"
    lines = lab.known_hosts.read_text().splitlines()
    kept = [line for line in lines if host not in line]
    assert 0 < len(kept) < len(lines)
    if pin == "wrong":
        kept.append(f"{host} {make_key(tmp_path / 'other').public}")
    (tmp_path / "ssh" / "known_hosts").write_text("\n".join(kept) + "\n")

    assert_refused(site, cluster, site.request("true"), str(getattr(lab, hop)))


@pytest.mark.parametrize("name", ["key", "gateway_key"])
def test_a_key_that_the_host_does_not_accept(site, tmp_path, name):
    cluster = route(site, **{name: make_key(tmp_path / "other").private})
    with pytest.raises(slurmgate.InfrastructureError, match="key"):
        slurmgate.run(cluster, site.request("true"))
    evidence(site.output, "infrastructure", sealed=None)
    assert_untouched(site)


@pytest.mark.parametrize("name", ["ssh_key", "gateway_key"])
def test_a_key_file_that_is_gone(site, tmp_path, name):
    cluster = route(site)
    (tmp_path / "ssh" / name).unlink()
    with pytest.raises(slurmgate.InputError, match=name):
        slurmgate.run(cluster, site.request("true"))
    assert_untouched(site)


def test_the_jump_host_is_never_offered_the_cluster_key_as_a_second_try(site, lab):
    config = json.loads(lab.ci_secrets["SLURM_SSH_CONFIG"])
    swapped = {"key": lab.gateway_key.read_text(), "gateway_key": lab.cluster_key.read_text()}
    with pytest.raises(slurmgate.InfrastructureError, match=str(config["jumps"][0]["port"])):
        slurmgate.run(route(site, **swapped), site.request("true"))
    assert_untouched(site)
