#!/bin/sh
# The main container's first process. It runs the one command that the supervisor leaves for it
# (agent/job/sidecar.py). When it exits, the kernel kills all else in the container.
#
#   main.sh EXCHANGE [ENTRYPOINT...]

readonly _slurmgate_exchange="$1" # a name that no variable of a suite will have
shift

# Becomes the workload. It is text, because an entrypoint needs it as a file.
# shellcheck disable=SC2016
readonly _slurmgate_start='
. "$_slurmgate_exchange/command"
: >"$_slurmgate_exchange/command" # it holds the secrets
if [ "$1" = bash ] && ! command -v bash >/dev/null; then
    echo "slurmgate: the image has no bash, which a string command, a script and setup need."
    echo "slurmgate: add bash, or give the command as a list, such as [\"sh\", \"-c\", \"...\"]."
    exit 127
fi
exec "$@"'

# An entrypoint may split its arguments, skip them or lose their exit status. So it gets two plain
# words, and the workload's own status is kept beside it.
through_entrypoint() {
    # shellcheck disable=SC2016
    printf '%s\n' 'readonly _slurmgate_exchange="${0%/*}"; trap : INT TERM' \
        "($_slurmgate_start)" 'status=$?; echo "$status" >"$0.status"; exit "$status"' \
        >"$_slurmgate_exchange/workload" || exit
    trap : INT TERM
    "$@" sh "$_slurmgate_exchange/workload"
    outer=$?
    if ! read -r inner 2>/dev/null <"$_slurmgate_exchange/workload.status"; then
        echo "slurmgate: the entrypoint $1 exited with $outer, and did not run the workload to its end."
        exit $((outer ? outer : 1))
    fi
    exit $((inner ? inner : outer))
}

if [ "$$" -ne 1 ]; then
    echo "slurmgate: this container needs a process namespace of its own." >&2
    exit 1
fi
until [ -e "$_slurmgate_exchange/command" ]; do
    [ ! -e "$_slurmgate_exchange/closed" ] || exit 1
    sleep 0.1 2>/dev/null || sleep 1
done

# Only the supervisor holds the lifeline open, so the read ends when it lets go, or dies.
trap 'exit 143' USR1
# shellcheck disable=SC2094
exec 4<>"$_slurmgate_exchange/lifeline" 3<"$_slurmgate_exchange/lifeline" 4>&-
(
    trap '' TERM INT HUP
    while read -r _ <&3; do kill -INT -1; done # a line says that the time limit has passed
    kill -TERM -1
    sleep 2
    kill -KILL -1
    kill -USR1 "$$"
) &
exec 3<&- >"$_slurmgate_exchange/output"

(
    exec 2>&1 </dev/null
    [ -w "${HOME:-/nowhere}" ] || export HOME="$_slurmgate_exchange/home"
    export USER="${USER:-slurmgate}" # the image may have no name for this uid, and PyTorch asks
    if [ -d /usr/local/nvidia/lib64 ]; then # GKE mounts the driver here, and tells no program
        export PATH="$PATH:/usr/local/nvidia/bin"
        export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/usr/local/nvidia/lib64"
    fi
    [ "$#" -eq 0 ] || through_entrypoint "$@"
    eval "$_slurmgate_start"
)
status=$?
echo "$status" >"$_slurmgate_exchange/status"
exit "$status"
