#!/bin/bash
# The workload of every chaos run. It keeps its own account of what it did, in files named STEM.*.
#
#   workload.sh STEM CODE HOW
#
# It leaves a daemon that ignores TERM, waits for STEM.go, and exits; the last shard with CODE.
# HOW is where it waits: "here", in a "step" of srun, or in a "frail-step" that dies of TERM.
# Otherwise TERM makes it exit 0, as a program that saves a checkpoint does.
readonly stem=$1 code=$2 how=$3 shard=${SLURM_ARRAY_TASK_ID:-0}
[[ $how == in-frail-step ]] || trap 'exit 0' TERM

# A look that a signal cut short is not kept.
look() {
    local notes=$stem.look.$$.$1
    find . -mindepth 1 -type f -perm -u+x -printf 'x %P\n' -o -printf '%y %P%l\n' >"$notes"
    (($? < 128)) || return
    sha256sum -- workload.sh data/*/* >>"$notes" 2>/dev/null
    (($? < 128)) && echo "$$.$1" >>"$stem.looks"
}

finish() {
    local status=$((shard == ${SLURM_ARRAY_TASK_MAX:-0} ? code : 0))
    exec 9<> <(:) # reading this is a sleep that starts no process
    echo "$SLURM_JOB_ID,$$" >>"$stem.held"
    echo held
    until [[ -e $stem.go ]]; do read -rt 0.2 -u 9; done
    look last
    echo "$SLURM_JOB_ID,$status" >>"$stem.exits"
    exit "$status"
}

[[ $how != in-* ]] || finish

export WITNESS=$stem.pids
echo "$SLURM_JOB_ID,$shard,${PWD%/*},$SLURM_JOB_PARTITION" >>"$stem.starts"
echo $$ >>"$stem.pids"
look first
if [[ -v TOKEN ]]; then
    echo "$TOKEN" >>"$stem.tokens"
    echo "the token is $TOKEN"
    printf '%s' "${TOKEN:0:9}" >&2
    printf '%s\n' "${TOKEN:9}" >&2
fi
(
    trap '' TERM
    setsid sleep 900 >/dev/null 2>&1 &
    echo $! >>"$stem.pids"
)
[[ $how != here ]] || finish
srun bash workload.sh "$stem" "$code" "in-$how"
