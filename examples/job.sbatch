#!/bin/sh
# A Slurm job to copy: sbatch job.sbatch ./program ARGUMENTS
#SBATCH --job-name=onesided
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --time=00:10:00

# A rank that has waited for a minute says for whom.
export ONESIDED_WATCHDOG=60s
# On a node with several networks, name the fast one. `ucx_info -d` lists them.
# export UCX_NET_DEVICES=mlx5_0:1

# An MPI program, on the shim. Use the --mpi that its MPI needs: usually pmix for Open MPI, and pmi2
# for MPICH. A Rust, C or Python program of onesided's own takes either, and needs no `onesided run`.
srun --mpi=pmix --kill-on-bad-exit onesided run "$@"
