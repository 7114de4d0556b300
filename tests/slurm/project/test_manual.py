"""The manual's commands run on the lab, and its guides end in a verdict."""

import os

import pytest

from tests.support.guides import filled_in, follow, install_pytest, own_ssh
from tests.support.manual import blocks, calls, samples

TESTS = {"test_sum.py": "def test_sum():\n    assert 1 + 1 == 2\n"}


# The others need a forge, or their page's config.
PLAIN = r"(?s)\A(?!.*--(suite|pull-request|approved-by) ).*--ssh-host mycluster"


@pytest.mark.parametrize("script", samples("sh", having=PLAIN))
def test_the_commands_for_mycluster_run_on_the_lab(script, site, lab):
    assert "://" not in script, "a test must not be sent to a real address"
    if "pytest" in script:
        site.repo.commit(TESTS)
        install_pytest(lab)
    site.env = {"PATH": f"{own_ssh(site, 'mycluster')}:{os.environ['PATH']}"}
    site.env["SLURMGATE_REMOTE_ROOT"] = str(site.root)

    # The others are for another machine, or for this one's own GPUs.
    lines = [each for each in calls(script) if "mycluster" in each or "--backend" not in each]
    assert lines
    for arguments in lines:
        site.cli(*arguments)
    assert not site.live_jobs()


@pytest.mark.extended
def test_the_guide_for_a_laptop(site, lab):
    site.repo.commit(TESTS)
    install_pytest(lab)
    said = follow("docs/laptop.md", site, ssh=own_ssh(site, "mycluster"))
    assert (said.count("slurmgate: passed"), said.count("1 passed in")) == (3, 3), said


@pytest.mark.extended
def test_the_guide_for_ci_with_a_key(site, lab):
    """Up to GitHub's settings. tests/slurm/ci/test_act.py runs the workflow."""
    (authorized,) = lab.directory.rglob("login_authorized_keys")
    before = authorized.read_bytes()
    places = {
        "ci@login.example.org": "mycluster",
        '"login.example.org", "port": 22, "user": "ci"': (
            f'"127.0.0.1", "port": {lab.login_port}, "user": "{lab.user}"'
        ),
        "~/.ssh/authorized_keys": authorized,
        "~/project": site.repo.path,
    }
    try:
        said = follow(
            "docs/ci-key.md", site, ssh=own_ssh(site, "mycluster"), replacing=places.items()
        )
    finally:
        authorized.write_bytes(before)
    assert "slurmgate: passed" in said
    assert (site.repo.path / ".github/workflows/slurm.yml").exists()


@pytest.mark.extended
def test_the_guide_for_pull_requests(site, gitea):
    """Its commands, on Gitea. tests/slurm/ci/test_act_pull_requests.py runs the workflow."""
    init, preflight, ask_and_run, _ = blocks("docs/pull-requests.md", "sh")
    site.env = {"PATH": f"{own_ssh(site, 'mycluster')}:{os.environ['PATH']}"}
    site.env["SLURMGATE_REMOTE_ROOT"] = str(site.root)

    def type_in(script, *replacing):
        return [site.cli(*words).text for words in calls(filled_in(script, replacing))]

    type_in(init, ("OWNER/", "my-org/"), ("$SHA", site.repo.commit({"a": "a"})))
    workflow = site.repo.path / ".github/workflows/slurm-pull-requests.yml"
    assert 'suite: "smoke"' in workflow.read_text()
    site.configure('[source]\nbranches = ["main"]\n[suites.unit]\ncommand = "cat README"\n')
    type_in(preflight)
    project = gitea.project(site.repo)
    site.env |= project.env
    project.approve(project.propose({"README": "from the fork\n"}))

    forge = ("--repository https://github.com/OWNER/NAME", " ".join(project.flags))
    _, ran = type_in(ask_and_run, ("--pull-request 7", "--pull-request 1"), forge)

    assert "from the fork" in ran and "slurmgate: passed" in ran
