#!/usr/bin/env bash
# Train or evaluate under Slurm, with one process on each node. With rcgan-jax on the PATH:
#   sbatch --nodes=2 --gpus-per-node=4 --time=4:00:00 launch/slurm.sh train --config mri --workdir RUN ...
# Shortly before the time limit, training saves and the job goes back into the queue.
# `launch/slurm.sh --dry-run train ...` prints the command instead.
#SBATCH --job-name=rcgan-jax
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@180
set -euo pipefail

readonly SAVED_AND_STOPPED=130

dry_run=false
if [[ ${1-} == --dry-run ]]; then
  dry_run=true
  shift
fi
if [[ ${1-} != train && ${1-} != evaluate ]] || { ! $dry_run && [[ -z ${SLURM_JOB_ID-} ]]; }; then
  echo "usage: sbatch [OPTIONS] launch/slurm.sh [--dry-run] train|evaluate ARGUMENTS..." >&2
  exit 2
fi

nodes=${SLURM_JOB_NUM_NODES:-1}
task=(rcgan-jax "$@")
if [[ -n ${SLURM_JOB_GPUS-} ]]; then
  task+=(--require-accelerator)
fi
if ((nodes > 1)); then
  hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
  port=$((20000 + SLURM_JOB_ID % 10000)) # jobs may share a node
  # shellcheck disable=SC2016 # each task expands its own process ID
  task=(bash -c 'exec "$@" --process-id "$SLURM_PROCID"' bash "${task[@]}")
  task+=(--coordinator "${hosts%%$'\n'*}:$port" --num-processes "$nodes")
fi
# The first process to stop must not terminate one that is still saving.
command=(srun --ntasks="$nodes" --ntasks-per-node=1 --kill-on-bad-exit=0)
if [[ -n ${SLURM_CPUS_PER_TASK-} ]]; then
  command+=(--cpus-per-task="$SLURM_CPUS_PER_TASK") # srun does not inherit it
fi
command+=("${task[@]}")

if $dry_run; then
  printf '%q ' "${command[@]}"
  echo
  exit
fi

# Slurm signals this shell only when it ends the job itself. Then wait for the save, and leave requeueing to Slurm.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM
status=0
"${command[@]}" || status=$?
if [[ $1 == train && $status == "$SAVED_AND_STOPPED" ]] && ! $ended_by_slurm; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
