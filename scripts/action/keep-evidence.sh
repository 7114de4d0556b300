#!/bin/bash
# After a pass of sync, move the evidence that it sealed to the input `output`, one folder a run.
set -euo pipefail
shopt -s nullglob

for seal in "$ACTION_HOME"/state/slurmgate/sync/*/evidence/*/attestation.json; do
    mkdir -p -- "$ACTION_OUTPUT"
    mv -- "${seal%/*}" "$ACTION_OUTPUT/"
done
