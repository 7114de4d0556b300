#!/bin/bash -p
# The batch script of every slurmgate job. All options come from sbatch's command line.
#
#   wrapper.sbatch ATTEMPT_FOLDER NONCE PYTHON
#
# This is the only part of the job that knows Slurm. The claim, the lease, the masked log and the exit
# record are the same on every back end, so it hands over to slurmgate/agent/job/supervisor.py,
# which is in agent.py. If it cannot get that far, its exit status says why.
#
# -p skips the account's $BASH_ENV, which could replace the GPUs that Slurm gave.
set +p -u

readonly NO_FOLDER=76 NO_PYTHON=77 NOT_WRITABLE=78
readonly job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} shard=${SLURM_ARRAY_TASK_ID:-0}

# The supervisor asks this before it writes its record: 0 is running, 1 is ended, 2 is cannot tell,
# 3 is suspended. A second argument names another shard to ask about.
if [[ $1 == --confirm ]]; then
    unset "${!SQUEUE_@}" # a profile's default filters would hide this job
    answer=$(SLURM_TIME_FORMAT=%s squeue --noheader --local --all --states=all \
        --Format='State:;,PreemptTime:;' --jobs="$job${SLURM_ARRAY_TASK_ID:+_${2:-$shard}}") || exit 2
    # A preempted job stays RUNNING for its grace time, though its steps have been signalled.
    [[ $answer =~ RUNNING\;[0-9] ]] && exit 1
    [[ $answer == *'RUNNING;'* ]] && exit 0
    [[ $answer =~ (SUSPENDED|STOPPED)\; ]] && exit 3
    ended='(COMPLETING|CANCELLED|TIMEOUT|PREEMPTED|NODE_FAIL|REQUEUE[A-Z_]*);'
    [[ $answer =~ $ended ]] && exit 1
    exit 2
fi

# For a --signal without B, which is meant for the job's steps: 0 is sent, 1 is no steps, 2 is failed.
if [[ $1 == --signal-steps ]]; then
    unset "${!SQUEUE_@}" "${!SCANCEL_@}"
    answer=$(squeue --noheader --steps --format=%i \
        --jobs="$job${SLURM_ARRAY_TASK_ID:+_$shard}") || exit 2
    mapfile -t steps < <(grep -E "^$job(_$shard)?\.[0-9]+\$" <<<"$answer")
    ((${#steps[@]})) || exit 1
    scancel --signal="$2" "${steps[@]}" || exit 2
    exit 0
fi

# Prints the seconds until Slurm may end the job, OverTimeLimit included. Fails if it cannot tell.
if [[ $1 == --seconds-left ]]; then
    unset "${!SQUEUE_@}" "${!SCONTROL_@}"
    answer=$(SLURM_TIME_FORMAT=%s squeue --noheader --local --all \
        --Format='State:;,EndTime:;,Partition:;' --jobs="$job${SLURM_ARRAY_TASK_ID:+_$shard}")
    [[ $answer =~ RUNNING\;([0-9]+)\;([^\;]+)\; ]] || exit 2
    end=${BASH_REMATCH[1]}
    answer=$(scontrol --all show partition "${BASH_REMATCH[2]}")
    [[ $answer == *OverTimeLimit=NONE* ]] && answer=$(scontrol show config)
    [[ $answer =~ OverTimeLimit\ *=\ *([0-9]+) ]] || exit 2
    echo $((end + 60 * BASH_REMATCH[1] - $(date +%s)))
    exit 0
fi

readonly folder=$1 nonce=$2 login_python=$3

fail() {
    echo "slurmgate: $2 on $HOSTNAME" >&2
    exit "$1"
}

[[ -r $folder/agent.py ]] || fail $NO_FOLDER "the run folder $folder is not there"
[[ -w $folder ]] || fail $NOT_WRITABLE "the run folder $folder is not writable"

# -I -S: ignore the environment and site folders, so that they cannot change what is imported.
for python in "$login_python" python3 /usr/bin/python3 /usr/libexec/platform-python; do
    if "$python" -I -S -c 'import sys; sys.exit(sys.version_info < (3, 6))' 2>/dev/null; then
        exec "$python" -I -S "$folder/agent.py" "$folder" "$nonce" "$job" "$shard" \
            "${SLURM_RESTART_COUNT:-0}" "$BASH" -p "$0" --confirm
    fi
done
fail $NO_PYTHON "there is no Python 3.6 or later"
