"""From flags, variables and slurmgate.toml to a plan."""

import contextlib
import re

import attrs
import pytest
from click.testing import CliRunner

from slurmgate.cli import commands, running, values
from slurmgate.config.prepare import prepare
from slurmgate.config.project import Project, Suite
from slurmgate.evidence import attestation
from slurmgate.evidence.folder import OutputFolder
from slurmgate.model import facts
from slurmgate.model.clusters import CONNECTION_FIELDS, Slurm
from slurmgate.model.errors import InputError, RefusedError
from slurmgate.model.plan import Gpus, Placement, Plan, Reports, Resources, Workload
from slurmgate.model.request import Invocation, Request
from slurmgate.model.result import Outcome, Result
from tests.support.repos import Repo

SUITE = '[suites.a]\ncommand = "true"\n'
SITE = """[slurm]
preferred_partition = "fast"
fallbacks = ["slow", {partition = "spare", qos = "low"}]
"""
WRONG_EVERYWHERE = [
    "1979-05-27",
    "nan",
    "-1",
    "[[1]]",
    "{x = 1}",
    "0x" + "f" * 5000,
    "{" + "x." * 1200 + "x = 1}",
]


@pytest.fixture(scope="module")
def admitted(tmp_path_factory):
    repo = Repo.create(tmp_path_factory.mktemp("config") / "repo", {"README": "hello"})
    request = Request(controller_dir=repo.path)
    return repo.path, Project.open(request, Invocation()).admit(request, Invocation())


@pytest.fixture
def planned(admitted, monkeypatch):
    root, source = admitted
    monkeypatch.chdir(root)
    monkeypatch.setattr(Project, "admit", lambda *_: source)  # the same each time, and slow

    def make(config, *arguments, script="true", **variables):
        (root / "slurmgate.toml").write_text(config)
        (root / "job.sbatch").write_text(script)
        with CliRunner().isolation(env=variables):
            flags = running.run.make_context("run", list(arguments)).params
            request = values.request(flags)
        return prepare(values.cluster(flags), request, Invocation(), "k").plan

    return make


@pytest.mark.parametrize("wide", ["é", "日", "😀"])
def test_limits_on_text_count_bytes(planned, wide):
    most = wide * ((64 << 10) // len(wide.encode()))
    assert planned(SUITE, "--env", f"A={most}").workload.env == {"A": most}
    for arguments in (["--env", f"A={most}{wide}"], ["--", "echo", most + wide], ["--secret", "S"]):
        with pytest.raises(InputError, match="64 KiB"):
            planned(SUITE, *arguments, S=most + wide)
    with pytest.raises(InputError, match="256 KiB"):
        planned(SUITE, "--", "echo", *[most] * 5)


RELEASE = """[suites.a]
script = "job.sbatch"
env = {A = "1"}
junit = ["junit.xml"]
min_tests = 5
nodes = 2
"""
SCRIPT = "#SBATCH --mem=2G\n#SBATCH --gres=gpu:2\nmake check\n"


@pytest.mark.parametrize(
    ("flags", "names", "own"),
    [
        ("", "", True),
        ("--env A=1 --min-tests 5 --nodes 2 --detach --controller-timeout 9h", "", True),
        ("--memory 1G --partition p --time-limit 5m", "memory placements time_limit", True),
        ("--constraint fast --artifact * --retries 2", "constraint artifacts retries", True),
        ("-- true", "command script", False),
        ("--env A=2", "env", False),
        ("--env PYTEST_ADDOPTS=--co", "env", False),
        ("--secret HOME", "secrets", False),
        ("--junit other.xml", "junit", False),
        ("--min-tests 0", "min_tests", False),
        ("--no-allow-skips", "allow_skips", False),
        ("--shards 2", "shards", False),
        ("--nodes 1", "nodes", False),
        ("--gpus 0", "gpus sbatch_args", False),
    ],
)
def test_which_overrides_leave_it_the_suites_own_run(planned, tmp_path, flags, names, own):
    plan = planned(RELEASE, "--suite", "a", *flags.split(), script=SCRIPT)
    overrides = plan.provenance.overrides
    assert [each.name for each in overrides] == names.split()
    assert plan.digest == attrs.evolve(plan, provenance=None).digest != plan.full_digest

    result = Result(
        run_key="k", backend="", outcome=Outcome.PASSED, reason="", suite="a", overrides=overrides
    )
    with contextlib.closing(OutputFolder.open(tmp_path, "k")) as folder:
        folder.begin(result)
        folder.write("summary.md", "")
        attestation.seal(folder, result, None)
    arguments = ["verify", str(tmp_path), "--allow-unsigned", "--suite", "a"]
    with contextlib.nullcontext() if own else pytest.raises(RefusedError, match=names.split()[-1]):
        assert commands.main(arguments, standalone_mode=False) == 0


def test_a_suite_that_needs_flags_has_no_run_of_its_own(planned):
    plan = planned("[suites.a]\ngpus = 1", "--suite", "a", "--cpus", "2", "--", "true")
    assert [each.name for each in plan.provenance.overrides] == ["command", "cpus"]


def test_the_stated_facts_hold_no_variables_value_and_no_secret(planned):
    flags = ["--env", "A=private", "--secret", "S", "--junit", "j.xml"]
    plan = planned(SUITE, *flags, "--", "curl", "-ume:hunter2", S="hunter2")
    for provenance in (plan.provenance, None):
        stated = facts.stated(plan, provenance)
        assert not re.search("private|hunter2", str(stated))
        assert stated["workload"]["env"] == ["A"]
    assert facts.stated(plan, plan.provenance)["settings"]["junit"] == ["j.xml"]


def test_every_part_of_a_plan_is_a_fact_or_is_known_not_to_be(planned):
    """A new field that is no fact could be overridden unseen."""
    parts = (Plan, Workload, Resources, Reports)
    names = {name for part in parts for name in attrs.fields_dict(part)}
    assert names - facts.all_of(planned(SUITE)).keys() == {
        *("run_key", "backend", "suite", "source", "controller_sha", "provenance"),
        *("controller_timeout", "lease", "no_reuse", "inputs"),
        *("workload", "resources", "reports", "limits", "argv", "shell", "template"),  # renamed
    }


def test_setup_and_command_must_fit_one_argument_together(planned):
    line = "#" * 50_000
    suite = f'[suites.a]\nsetup = ["{line}", "{line}"]\n'
    assert planned(suite + 'command = "true"').workload.setup
    with pytest.raises(InputError, match="127 KiB together"):
        planned(suite + f'command = "{line}"')


def test_a_flag_beats_a_variable_beats_the_suite_beats_the_site(planned):
    site = '[slurm]\naccount = "site"\n' + SUITE
    suite = site + 'account = "suite"\n'
    plans = [
        planned(suite, "--account", "flag", SLURMGATE_ACCOUNT="variable"),
        planned(suite, SLURMGATE_ACCOUNT="variable"),
        planned(suite, SLURMGATE_ACCOUNT=""),
        planned(site),
    ]
    assert [plan.resources.placements[0].account for plan in plans] == [
        "flag",
        "variable",
        "suite",
        "site",
    ]


def test_no_file_is_needed_and_every_wait_is_finite(planned):
    plan = planned("", "--", "pytest", "-q")
    assert plan.workload.argv == ("pytest", "-q")
    assert (plan.queue_timeout, plan.time_limit, plan.lease) == (1800, 3600, 600)


def test_auto_falls_back_and_a_name_stands_alone(planned):
    def places(*arguments):
        return planned(SITE + SUITE, *arguments).resources.placements

    spare = Placement("spare", qos="low")
    assert places("--partition", "auto") == (Placement("fast"), Placement("slow"), spare)
    assert places("--partition", "spare") == (spare,)
    assert places("--fallback-partition", "spare") == (Placement("fast"), spare)


def test_a_command_keeps_the_directives_of_the_script_that_it_replaces(planned):
    config = '[suites.a]\nscript = "job.sbatch"\ncpus = 3\n'
    script = "#SBATCH -t 5 -p own --gres=gpu:2 --mem=1G --exclusive\ntrue\n"
    own = planned(config, "--suite=a", script=script)
    plan = planned(config, "--suite=a", "--", "pytest", "-x", script=script)
    assert (plan.resources, plan.time_limit) == (own.resources, 300)
    assert (plan.workload.argv, plan.workload.script) == (("pytest", "-x"), None)
    assert [each.name for each in plan.provenance.overrides] == ["command", "script"]


@pytest.mark.parametrize("gpu", ["gpu", "gpu:a100:4", "gres/gpu:4"])
def test_directives_count_until_a_flag_replaces_them(planned, gpu):
    config = '[suites.a]\nscript = "job.sbatch"\n'
    script = f"#SBATCH -t 04:00 -p own --gres={gpu},nvme:1 --mem-per-cpu=1G\r\ntrue\r\n"
    plan = planned(config, script=script)
    assert (plan.time_limit, plan.resources.placements) == (240, (Placement("own"),))
    assert plan.resources.sbatch_args == (f"--gres={gpu},nvme:1", "--mem-per-cpu=1G")
    plan = planned(config, "--gpus=h100:2", "--memory=2G", "--time-limit=2h", script=script)
    assert (plan.time_limit, plan.resources.gpus) == (7200, Gpus(2, "h100"))
    assert plan.resources.sbatch_args == ("--gres=nvme:1",)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("[suite.a]", "Did you mean 'suites'"),
        (SUITE + "gpu = 1", "Did you mean 'gpus'"),
        (SUITE + "[suites.a.image]\nbiuld = 'x'", "Did you mean 'build'"),
        (SUITE + "fallbacks = [{partiton = 'x'}]", "Did you mean 'partition'"),
        ("[slurm]\nssh_host = 'x'", "cannot be set in a checkout"),
        ("[source]\nbranches = []", "is empty"),
        ("suites = 1", "must be a table"),
        ("[[slurm]]", "must be a table"),
        ("a = ", "not valid TOML"),
        (SUITE + "time_limit = 30", "needs a unit"),
        (SUITE + "script = 'job.sbatch'", "both a command and a script"),
        (SUITE + "artifacts = ['../x']", "stay inside"),
        (SUITE + "secrets = ['SLURM_SSH_KEY']", "own credential"),
    ],
)
def test_a_mistake_is_named(planned, config, words):
    with pytest.raises(InputError, match=words):
        planned(config)


KEYS = [
    *(("suites.a", key) for key in attrs.fields_dict(Suite)),
    *(("slurm", key) for key in attrs.fields_dict(Slurm) if key not in CONNECTION_FIELDS),
    *(("suites.a.image", key) for key in ("runtime", "build", "name", "mounts")),
    ("source", "branches"),
]


@pytest.mark.parametrize(("table", "key"), KEYS)
def test_a_wrong_type_is_an_input_error_that_names_the_key(planned, table, key):
    for value in WRONG_EVERYWHERE[: None if key in ("gpus", "command", "qos") else -1]:
        tables = {"suites.a": {"command": "'true'"}, "suites.a.image": {"name": "'x.sif'"}}
        tables.setdefault(table, {})[key] = value
        config = "".join(
            f"[{name}]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items())
            for name, keys in tables.items()
            if (name, key) != ("suites.a.image", "image")
        )
        with pytest.raises(InputError, match=key):
            planned(config)


SCRIPTED = '[suites.a]\nscript = "job.sbatch"\n'


def test_sbatch_arg_comes_last_and_is_an_override(planned):
    config = SCRIPTED + 'sbatch_args = ["--nice=2"]'
    flags = ["--suite", "a", "--sbatch-arg=--mem=1", "--sbatch-arg", "-t 5"]
    plan = planned(config, *flags, script="#SBATCH --mem=9G")
    assert (plan.resources.sbatch_args, plan.time_limit) == (
        ("--mem=9G", "--nice=2", "--mem=1"),
        300,
    )
    assert {each.name for each in plan.provenance.overrides} == {"sbatch_args", "time_limit"}
    with pytest.raises(InputError, match="--sbatch-arg: --wrap is refused"):
        planned(config, "--suite", "a", "--sbatch-arg=--wrap=true")


def test_ignore_pbs_counts_wherever_it_is_given(planned):
    flags = ["--suite", "a", "--sbatch-arg=--ignore-pbs"]
    assert planned(SCRIPTED, *flags, script="#PBS -l ngpus=1").resources.sbatch_args == ()


def test_an_empty_value_takes_an_option_back(planned):
    plan = planned(SCRIPTED, "--suite", "a", "--sbatch-arg=--prefer=", script="#SBATCH --prefer=a")
    assert plan.resources.sbatch_args == ()


def test_exported_values_become_variables_which_the_suite_beats(planned):
    config, script = SCRIPTED + 'env = {B = "suite"}', "#SBATCH --export=A=1,B=2,C"
    plan = planned(config, "--suite", "a", script=script)
    assert plan.workload.env == {"A": "1", "B": "suite"}
    assert plan.resources.sbatch_args == ("--export=NONE,C",)
    with pytest.raises(InputError, match=r"--export.*for slurmgate to set"):
        planned(SCRIPTED, "--suite", "a", script="#SBATCH --export=ALL,SLURMGATE_JOB_SHARD=1")


@pytest.mark.parametrize(("begin", "enough"), [("now+2hours", "3h"), ("16:00", "25h")])
def test_a_later_start_needs_a_queue_timeout_that_waits_for_it(planned, begin, enough):
    flags = ["--suite", "a", f"--sbatch-arg=--begin={begin}"]
    with pytest.raises(InputError, match=r"--begin=.* is refused.*queue_timeout above"):
        planned(SUITE, *flags)
    assert planned(SUITE, *flags, "--queue-timeout", enough).resources.sbatch_args
