# shellcheck shell=bash
# Sourced by the other scripts. All that it installs goes into .venv/ or the lab's cache.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

# Many images set this. Each test worker would then compile the source and the tests anew.
unset PYTHONDONTWRITEBYTECODE

find_python() {
    local python
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo "$python" && return
    done
    echo "slurmgate needs Python 3.11 or later. Install it, or name it in PYTHON." >&2
    return 1
}

# use_environment runtime|dev|tools: put slurmgate and that set of pinned packages on PATH.
use_environment() {
    local pins=requirements/$1.txt stamp=.venv/installed-$1 python
    [[ $1 != tools ]] || use_environment dev
    if [[ ! -x .venv/bin/pip ]]; then
        python=$(find_python)
        "$python" -m venv .venv
    fi
    if ! cmp -s <(cat "$pins" pyproject.toml) "$stamp"; then
        echo "Installing $pins into .venv/" >&2
        .venv/bin/pip install --quiet --disable-pip-version-check --require-hashes -r "$pins"
        .venv/bin/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
        cat "$pins" pyproject.toml >"$stamp"
    fi
    export PATH=$PWD/.venv/bin:$PATH
}

# use_program NAME: take it from PATH, or else unpack Debian's package as the lab does with Slurm.
use_program() {
    command -v "$1" >/dev/null && return
    local found
    found=$(python -c '
import sys
from slurmgate.lab import debian
name = sys.argv[1]
try:
    print(debian.find_program(debian.fetch([name], [], None, lambda line: None), name))
except debian.FetchError as error:
    sys.exit(f"Install {name}: {error}")' "$1")
    ln -sf "$found" ".venv/bin/$1"
}
