"""The command line of scripts/nfs, which guest.py explains."""

import contextlib
import os
import signal
import sys

from slurmgate.lab import LabUnavailableError
from tests.support.nfs.guest import Guest, GuestError
from tests.support.nfs.tier import run_tier


def main(arguments):
    kept = os.environ.get("NFS_GUEST")
    match arguments:
        case ["up"]:
            print(Guest.up().folder)
            return 0
        case ["down"] if kept:
            Guest(kept).down()
            return 0
        case ["down"]:
            return "Set NFS_GUEST to the folder that `scripts/nfs up` printed."
        case ["run"]:
            return "Name a command to run."
        case ["run", *command]:
            pass
        case []:
            return run_tier()
        case _:
            command = ["pytest", "--all", *arguments]
    with contextlib.nullcontext(Guest(kept)) if kept else Guest.up() as guest:
        return guest.run(command, sys.stdout.buffer)


if __name__ == "__main__":
    for ending in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(main(sys.argv[1:]))
    except (GuestError, LabUnavailableError) as error:
        sys.exit(str(error))
