"""A job has the start-up files and modules of plain sbatch, and Slurm and the suite win."""

import json
import re
import shlex
import shutil

import pytest

import slurmgate
from slurmgate.lab import debian
from tests.support.confined import mounts
from tests.support.site_faults import run

RC = "export CUDA_VISIBLE_DEVICES=0,1,2,3 MODE=account KEPT=yes\n"
SHOW = 'echo "$CUDA_VISIBLE_DEVICES $MODE $KEPT"'
ON_A_SOCKET = (
    "import socket, subprocess, sys; ends = socket.socketpair(); "
    "subprocess.run(['bash', '-c', sys.argv[1]], stdin=ends[0])"
)
FORMS = {
    "shell": f"command = {json.dumps(SHOW)}",
    "words": f"command = {json.dumps(['bash', '-c', SHOW])}",
    "setup": f"setup = 'true'\ncommand = {json.dumps(['bash', '-c', SHOW])}",
    "script": "script = 'show.sh'",
    "srun": f"command = {json.dumps(['srun', 'bash', '-c', SHOW])}",
    "socket": f"command = {json.dumps(['python3', '-c', ON_A_SOCKET, SHOW])}",
}
MODULES = {
    "cuda/1": "#%Module\nsetenv CUDA /opt/cuda\nsetenv GPU_SEEN $env(CUDA_VISIBLE_DEVICES)\n",
    "gcc/1": "#%Module\nprepend-path PATH /opt/gcc/bin\n",
}


@pytest.fixture
def home(site):
    """Writes a file into the account's home, for this test only."""
    written = []

    def write(name, text):
        written.append(site.lab.home / name)
        written[-1].write_text(text)

    yield write
    for path in written:
        path.unlink(missing_ok=True)


def log_of(site, suite, files=None, cluster=None):
    name = f"{site.key}-{len(list(site.folder.glob('out-*')))}"
    site.configure(f"[suites.a]\nenv = {{MODE = 'suite'}}\n{suite}\n# {name}", files)
    output = site.folder / f"out-{name}"
    result = slurmgate.run(cluster or site.cluster(), site.request(run_key=name, output=output))
    assert result.passed, site.log(output)
    return site.log(output)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "more", ["", "export SSH2_CLIENT=x; unset SSH_CLIENT", "export BASH_ENV=~/.bashrc"]
)
def test_slurm_and_the_suite_win_over_bashrc(site, home, form, more):
    home(".bashrc", RC + more)
    assert log_of(site, f"gpus = 1\n{FORMS[form]}", {"show.sh": SHOW}) == "0 suite yes\n"


def test_the_suite_wins_on_a_host_with_no_scheduler(site, home):
    home(".bashrc", RC)
    route = {"ssh_config": site.ssh_config, "ssh_host": site.lab.ssh_host}
    host = slurmgate.Host(**route, remote_root=str(site.root))
    assert log_of(site, FORMS["shell"], cluster=host).endswith(" suite yes\n")


def test_bash_env_is_still_read_and_a_workload_may_change_its_own_variables(site, home):
    home(".bashrc", "export BASH_ENV='$HOME/.bash_env'")
    home(".bash_env", RC + "greet() { echo hello; }")
    site.root = site.root.with_name(site.root.name + " `x`")
    command = f"CUDA_VISIBLE_DEVICES=7 MODE=own bash -uc {shlex.quote('greet; ' + SHOW)}"
    assert log_of(site, f"command = {json.dumps(command)}") == "hello\n7 own yes\n"


def test_a_login_script_gets_its_login_files_and_no_other_workload_does(site, home):
    home(".bash_profile", "echo Welcome; export KEPT=profile; export MODULEPATH=/x")
    assert log_of(site, "script = 's'", {"s": "#!/bin/bash -l\necho $KEPT"}) == "Welcome\nprofile\n"
    assert log_of(site, "script = 's'", {"s": "#!/bin/bash\necho $KEPT."}) == ".\n"


def relocated_lmod(tree, copy):
    """Debian's Lmod names its own folder and Lua's in its scripts."""
    shutil.copytree(tree / "usr/share/lmod", copy, symlinks=True)
    for path in (*copy.glob("lmod/init/*"), *copy.glob("lmod/libexec/*")):
        if path.is_file() and b"\0" not in (data := path.read_bytes()):
            lua = rb"/usr/(bin/lua5|share/lua/|lib/[\w-]+/lua/)"
            data = re.sub(lua, lambda match: bytes(tree) + match[0], data)
            path.write_bytes(data.replace(b"/usr/share/lmod", bytes(copy)))
    (copy / "lmod/lib").unlink()
    (copy / "lmod/lib").symlink_to(tree / "usr/share/lmod/lmod/lib")
    return copy / "lmod"


@pytest.fixture(params=["environment-modules", "lmod"])
def unpacked(request):
    """The folder with a module system's packages."""
    return debian.fetch([request.param, "tcl"], ["tclsh8.6", "lua5.3"], None, lambda _: None)


@pytest.fixture
def module_system(unpacked, site):
    """Returns a profile's line that defines `module`, and one that sets MODULEPATH."""
    tree = unpacked
    tclsh = debian.find_program(tree, "tclsh8.6") or shutil.which("tclsh8.6")
    folder = site.root.with_suffix(".modules")
    for name, text in MODULES.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    if (tree / "usr/share/lmod").exists():
        define = f". {relocated_lmod(tree, site.root.with_suffix('.lmod'))}/init/profile"
    else:
        define = f'eval "$({tclsh} {next(tree.glob("usr/lib/*/modulecmd.tcl"))} bash autoinit)"'
    return define + "\n", f"export MODULEPATH={folder}\n"


@pytest.mark.extended
@pytest.mark.parametrize("defined_in", [".bash_profile", ".bashrc"])
def test_module_load_works_wherever_it_does_in_a_login_shell(site, home, module_system, defined_in):
    define, path = module_system
    home(".bashrc", define if defined_in == ".bashrc" else "")
    noise = "echo Welcome; printf 'no end' >&2; read -r answer; sleep 0.5; cd /; set -- x\n"
    home(".bash_profile", noise + RC + define + path + "module load gcc\n")
    show = 'echo "$CUDA $GPU_SEEN $MODE"; [[ $PATH == */opt/gcc/bin:* ]] && type srun >/dev/null'
    both = f"module load cuda; {show}"
    files = {"job": both, "ci/a.sh": '. "$(dirname "$0")/b.sh"', "ci/b.sh": both}
    for form in (
        f"setup = 'module load cuda'\ncommand = {json.dumps(['bash', '-c', show])}",
        f"command = {json.dumps(both)}",
        "script = 'job'",
        "command = ['bash', 'ci/a.sh']",
        f"command = {json.dumps(['srun', 'bash', '-c', both])}",
    ):
        assert log_of(site, f"gpus = 1\n{form}", files) == "/opt/cuda 0 suite\n", form


@pytest.mark.extended
def test_module_load_works_in_a_confined_job(site, home, unpacked, module_system):
    """A site's module system is under /usr or /opt. The lab's is not, so it is mounted."""
    define, path = module_system
    home(".bash_profile", RC + define + path)
    folders = [unpacked, *site.root.parent.glob(site.root.name + ".*")]
    suite = f"""confine = true\ngpus = 1\n{mounts(*(f"{each}:{each}:ro" for each in folders))}
        setup = 'module load cuda'\ncommand = 'echo "$CUDA $GPU_SEEN $MODE $KEPT."'"""
    assert log_of(site, suite).endswith("\n/opt/cuda 0 suite .\n")


@pytest.mark.parametrize(
    "profile", ["exec sh", "exit 1", pytest.param("sleep 600", marks=pytest.mark.extended)]
)
def test_a_profile_that_never_finishes_does_not_break_a_run(site, home, profile):
    home(".bash_profile", profile)
    assert run(site, "module load cuda 2>/dev/null || echo went on").passed
    assert "without a login shell's modules" in site.log()
    assert site.log().endswith("went on\n")


@pytest.mark.parametrize("name", ["SLURM_CLUSTERS", "SBATCH_CLUSTERS"])
def test_the_accounts_choice_of_a_cluster_is_ignored_with_one_warning(site, home, name):
    home(".bashrc", f"export {name}=other")
    said = site.run("true").text
    assert said.count(f"Ignoring {name} ") == 1
    assert "`cluster` under [slurm]" in said


def test_a_configured_cluster_needs_no_warning(site, home):
    home(".bashrc", "export SLURM_CLUSTERS=other")
    for name in ("sbatch", "squeue", "sacct", "sinfo"):  # --clusters would need slurmdbd
        site.shim(name, '[[ $1 == --clusters=lab ]] && shift; exec $REAL "$@"')
    site.configure('[slurm]\ncluster = "lab"')
    assert "Ignoring" not in site.run("true").text
