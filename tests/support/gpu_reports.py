"""Asks a cluster about its GPUs."""

import trio

import slurmgate


def look(cluster):
    async def ask():
        async with slurmgate.connect(cluster) as controller:
            return await controller.gpus()

    return trio.run(ask)
