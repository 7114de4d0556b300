#!/bin/bash
# Runs pytest, or this shard's share of it, and writes junit.xml. Copy it into your repository:
#
#   [suites.tests]
#   script = "ci/pytest.sbatch"
#   setup = "source ~/venv/bin/activate"
#   env = {PYTEST_ADDOPTS = "tests/gpu -m 'not slow'"}
#   junit = ["junit.xml"]
#   gpus = 1
#   shards = 4
#
# PYTHON names an interpreter other than python3. The suite's settings win over these lines.
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --time=01:00:00
set -euo pipefail

export SLURMGATE_JOB_SHARD=${SLURMGATE_JOB_SHARD:-0} SLURMGATE_JOB_SHARDS=${SLURMGATE_JOB_SHARDS:-1}

# One hook does the sharding, so nothing has to be installed. It deals out the tests that -k and -m
# have left: the longest first, each to the shard that has least to do. Ties go by sorted id, so the
# shards agree even if each collects in another order. A test's id must be the same in every shard:
# keep times and random numbers out of its parameters.
hooks=$(mktemp -d)
trap 'rm -rf "$hooks"' EXIT
cat >"$hooks/slurmgate_shard.py" <<'PYTHON'
import heapq
import json
import os
import statistics

import pytest


def earlier_milliseconds():
    """How long each test took before. A file that is missing or damaged knows of no test."""
    try:
        with open(os.environ["SLURMGATE_JOB_TIMINGS"], encoding="utf-8") as file:
            return {name: max(round(1000 * float(s)), 1) for name, s in json.load(file).items()}
    except (KeyError, FileNotFoundError):
        return {}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return {}


def name_in_report(config, nodeid):
    address, bracket, parameters = nodeid.partition("[")
    path, *inside = address.split("::")
    module = (path[:-3] if path.endswith(".py") else path).replace("/", ".")
    parts = [config.getoption("junitprefix"), module, *inside]
    return ".".join(filter(None, parts)) + bracket + parameters


def deal(config, nodeids, shards):
    """Return each test's shard. One that is new counts as long as the median of the others."""
    earlier = earlier_milliseconds()
    known = {nodeid: earlier.get(name_in_report(config, nodeid)) for nodeid in nodeids}
    usual = statistics.median_low([took for took in known.values() if took] or [1])
    loads, dealt = [(0, shard) for shard in range(shards)], {}
    for nodeid in sorted(known, key=lambda nodeid: (-(known[nodeid] or usual), nodeid)):
        load, dealt[nodeid] = loads[0]
        heapq.heapreplace(loads, (load + (known[nodeid] or usual), dealt[nodeid]))
    return dealt


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    shard, shards = int(os.environ["SLURMGATE_JOB_SHARD"]), int(os.environ["SLURMGATE_JOB_SHARDS"])
    dealt = deal(config, {item.nodeid for item in items}, shards)
    config.hook.pytest_deselected(items=[item for item in items if dealt[item.nodeid] != shard])
    items[:] = [item for item in items if dealt[item.nodeid] == shard]
PYTHON

status=0
PYTHONPATH=$hooks${PYTHONPATH:+:$PYTHONPATH} \
    "${PYTHON:-python3}" -m pytest -p slurmgate_shard --junitxml=junit.xml || status=$?

# 5 means no tests. A later shard may well get none, but shard 0 gets one if there are any.
if ((status == 5 && SLURMGATE_JOB_SHARD > 0)); then
    status=0
fi
exit "$status"
