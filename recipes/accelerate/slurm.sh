#!/usr/bin/env bash
# Usage, from the folder that holds accelerate/: sbatch accelerate/slurm.sh RECIPE [KEY=VALUE ...]
# --mem=0 asks for all of a node's memory. A requeued job runs the same command, and so resumes.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-gpu=8
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# Single quotes: each node must read its own SLURM_NODEID.
srun --kill-on-bad-exit bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --config_file accelerate/multi-node.yaml \
    --num_machines "$SLURM_NNODES" \
    --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$first_node" \
    --main_process_port "${MASTER_PORT:-29500}" \
    -m nlcl train "$@"
