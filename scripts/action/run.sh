#!/bin/bash
# Turn the action's inputs, which arrive as ACTION_ variables, into `slurmgate run`.
set -euo pipefail
here=$(dirname "$0")
flags=()

# add FLAG VALUE: an empty input is one that was not given.
add() {
    [[ -z $2 ]] || flags+=("$1=$2")
}

# Matrix legs share the run's id and attempt, and legs of a called workflow even their index.
unique=$(od -An -N4 -tx1 /dev/urandom | tr -d ' \n')
key=${ACTION_RUN_KEY:-gh-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT-$unique}
add --run-key "$key"
add --output "${ACTION_OUTPUT:-$RUNNER_TEMP/slurmgate-evidence/$key}"
add --source-dir "${ACTION_SOURCE_DIR:-}"
add --source-sha "${ACTION_SOURCE_SHA:-}"
add --suite "${ACTION_SUITE:-}"
add --backend "${ACTION_BACKEND:-}"
add --expected-uid "${ACTION_EXPECTED_UID:-}"
add --ssh-renew "${ACTION_SSH_RENEW:-}"
if [[ -f $ACTION_HOME/ssh/config ]]; then
    add --ssh-config "$ACTION_HOME/ssh/config"
    add --ssh-host "${ACTION_SSH_HOST:-ci-slurm-login}"
else
    add --ssh-host "${ACTION_SSH_HOST:-}"
fi

# Through a file, since the failure of a process substitution would go unseen.
"$ACTION_HOME/venv/bin/python" -I "$here/split.py" >"$ACTION_HOME/arguments"
while IFS= read -r -d '' word; do
    flags+=("$word")
done <"$ACTION_HOME/arguments"

exec bash "$here/slurmgate.sh" run "${flags[@]}"
