#!/bin/bash
# A sweep on the nodes of one Slurm job. From the repository's root, on a file system that they all mount:
#
#   sbatch ops/sweep.sbatch tables --storage /scratch/runs --tracking-uri https://mlflow.example.com
#
# After a time limit or a pre-emption, the same command goes on from the store.
#SBATCH --job-name=aerobust
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

bin=$PWD/.venv/bin
mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address=${hosts[0]}:$((20000 + SLURM_JOB_ID % 10000))

# Other users share the network. The token is made for this job, and travels only in the environment.
RAY_AUTH_TOKEN=$("$bin/python" -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export AEROBUST_CACHE=${AEROBUST_CACHE:-/tmp/aerobust-$USER}  # Each node's own disk.

node=("$bin/python" -m ops.node --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}")
"${node[@]}" --head --port "${address#*:}"
for host in "${hosts[@]:1}"; do
    srun --nodes=1 --ntasks=1 --nodelist="$host" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        "${node[@]}" --block --address "$address" &
done

# Nodes take jobs as they join. Slurm ends Ray's processes when this script does.
exec "$bin/python" -m harness.sweep --address "$address" "$@"
