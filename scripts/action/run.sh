#!/bin/bash
# Turn the action's inputs, which arrive as ACTION_ variables, into the command of its mode.
set -euo pipefail
here=$(dirname "$0")
flags=()

# add FLAG VALUE: an empty input is one that was not given.
add() {
    [[ -z $2 ]] || flags+=("$1=$2")
}

refuse() {
    echo "slurmgate: error: $1" >&2
    exit 2
}

mode=${ACTION_MODE:-run}
case $mode in
run) command=(run) ;;
validate) command=(validate) ;;
submit) command=(run --detach) ;;
collect) command=(resume "--wait=${ACTION_WAIT:-5h}") ;;
cancel) command=(finalize --cancel-if-active) ;;
sync) command=(sync "--branch=${ACTION_BRANCH:-}") ;;
*) refuse "The input mode must be run, submit, collect, cancel, validate or sync." ;;
esac
if [[ $mode == sync ]]; then
    [[ -n ${ACTION_BRANCH:-} ]] || refuse "mode: sync needs the input branch, whose config is trusted."
    [[ -z ${ACTION_SOURCE_DIR:-}${ACTION_SOURCE_SHA:-}${ACTION_PULL_REQUEST:-}${ACTION_SUITE:-}${ACTION_RUN_KEY:-} ]] ||
        refuse "mode: sync finds what is due by itself. Leave out source-dir, source-sha, pull-request, suite and run-key."
    [[ ${ACTION_SERVED:-} != [Tt]* ]] || refuse "mode: sync needs a key with a shell. Leave out served, or run sync on the cluster."
else
    [[ -z ${ACTION_BRANCH:-} ]] || refuse "The input branch needs mode: sync."
fi
[[ $mode == collect || -z ${ACTION_WAIT:-} ]] || refuse "The input wait needs mode: collect."
if [[ $mode == collect || $mode == cancel ]]; then
    [[ -n ${ACTION_RUN_KEY:-} ]] || refuse "mode: $mode needs the run-key that mode: submit put out."
    [[ -z ${ACTION_SOURCE_DIR:-}${ACTION_SOURCE_SHA:-}${ACTION_PULL_REQUEST:-}${ACTION_SUITE:-} ]] ||
        refuse "mode: $mode finds its run by run-key. Leave out source-dir, source-sha, pull-request and suite."
fi

if [[ $mode != validate && $mode != sync ]]; then
    # Matrix legs share the run's id and attempt, and legs of a called workflow even their index.
    unique=$(od -An -N4 -tx1 /dev/urandom | tr -d ' \n')
    key=${ACTION_RUN_KEY:-gh-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT-$unique}
    add --run-key "$key"
    # Now, so that a later job can cancel the run however this step ends. slurmgate refuses other keys.
    if [[ -n ${GITHUB_OUTPUT:-} && $key =~ ^[[:graph:]]+$ ]]; then
        echo "run-key=$key" >>"$GITHUB_OUTPUT"
    fi
    add --output "${ACTION_OUTPUT:-$RUNNER_TEMP/slurmgate-evidence/$key}"
fi
add --source-dir "${ACTION_SOURCE_DIR:-}"
add --source-sha "${ACTION_SOURCE_SHA:-}"
add --pull-request "${ACTION_PULL_REQUEST:-}"
if [[ -n ${ACTION_PULL_REQUEST:-} || $mode == sync ]]; then
    add --repository "${ACTION_REPOSITORY:-}"
    add --api-url "${ACTION_API_URL:-}"
fi
while read -r suite; do
    add --suite "${suite%$'\r'}"
done <<<"${ACTION_SUITE:-}"
add --backend "${ACTION_BACKEND:-}"
add --expected-uid "${ACTION_EXPECTED_UID:-}"
add --ssh-renew "${ACTION_SSH_RENEW:-}"
case ${ACTION_SERVED:-false} in
true | True | TRUE) flags+=(--served) ;;
false | False | FALSE) ;;
*) refuse "The input served must be true or false." ;;
esac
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

exec bash "$here/slurmgate.sh" "${command[@]}" "${flags[@]}"
