#!/bin/bash
# Trains a project on 2 machines with 4 GPUs each: sbatch train.sbatch PROJECT [key=value...]
# The project, the model and lockstep must have the same paths on every machine. See docs/ranks.md.
#SBATCH --job-name=lockstep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Put MPI and NCCL on the library path here, for example with `module load`.

# --signal makes the run save two minutes before its time is up. --resume starts it, or goes on after a requeue or another sbatch.
# `srun --mpi=list` shows the site's choices: Open MPI takes pmix, and MPICH usually pmi2.
srun --mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
  lockstep run "${@:?name a project}" --device cuda --resume
