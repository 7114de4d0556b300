#!/bin/bash
# Starts torchrun on every node, with one worker for each GPU. Copy it into your repository:
#
#   [suites.distributed]
#   script = "ci/torchrun.sbatch"
#   setup = "source ~/venv/bin/activate"
#   env = {TORCHRUN_PROGRAM = "tests/all_reduce.py --steps 10"}
#   nodes = 4
#   gpus = "h100:8"
#   cpus = 64
#
# TORCHRUN_PROGRAM is split at spaces, and may also be "-m MODULE ...". MASTER_ADDR and MASTER_PORT
# override where the nodes meet. It calls srun, so it cannot run in a suite's image.
# The suite's settings win over these lines.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --time=00:30:00
set -euo pipefail

read -ra program <<<"${TORCHRUN_PROGRAM:?set it in the env of the suite, such as train.py}"
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")

# The port follows the job id, so that jobs which share a node use different ports. It stays
# below the range that Linux gives to outgoing connections.
address=${MASTER_ADDR:-${nodes%%$'\n'*}}
port=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# Some versions of srun do not inherit the job's CPUs for each task. When one node fails,
# --kill-on-bad-exit ends the others, which would otherwise wait for it until the time limit.
exec srun --label --kill-on-bad-exit=1 \
    --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    torchrun \
    --nnodes="$SLURM_JOB_NUM_NODES" --nproc_per_node="${SLURM_GPUS_ON_NODE:-auto}" \
    --rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" --rdzv_endpoint="$address:$port" \
    "${program[@]}"
