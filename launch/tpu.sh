#!/usr/bin/env bash
# Install this checkout on every host of a Cloud TPU VM or pod, and start rcgan-jax there:
#   launch/tpu.sh [--dry-run] TPU ZONE train --config mri --workdir gs://BUCKET/RUN ...
set -euo pipefail

dry_run=false
if [[ ${1-} == --dry-run ]]; then
  dry_run=true
  shift
fi
if [[ ${3-} != train && ${3-} != evaluate ]]; then
  echo "usage: launch/tpu.sh [--dry-run] TPU ZONE train|evaluate ARGUMENTS..." >&2
  exit 2
fi
tpu=$1 zone=$2
shift 2

run() {
  if $dry_run; then
    printf '%q ' "$@"
    echo
  else
    "$@"
  fi
}

on_every_host() {
  run gcloud compute tpus tpu-vm "$@" --zone="$zone" --worker=all
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Only the package is uploaded, not the scans and runs in the checkout.
run tar -czf "$scratch/rcgan-jax.tar.gz" -C "$(dirname "$0")/.." --exclude=__pycache__ \
  setup.py pyproject.toml README.md rcgan_jax configs launch/install.sh
on_every_host scp "$scratch/rcgan-jax.tar.gz" "$tpu:"

# The started process inherits this lock, so that a second launch cannot replace the code under it.
lock='set -e; mkdir -p .rcgan-jax; exec 9>.rcgan-jax/lock'
lock+='; flock -n 9 || { echo "rcgan-jax is already running here" >&2; exit 1; }'
install='rm -rf .rcgan-jax/source; mkdir .rcgan-jax/source; tar -xzf rcgan-jax.tar.gz -C .rcgan-jax/source'
install+='; .rcgan-jax/source/launch/install.sh tpu'
start="touch .rcgan-jax/log; offset=\$(wc -c <.rcgan-jax/log); nohup .rcgan-jax/source/.venv/bin/rcgan-jax $(printf '%q ' "$@")--coordinator auto --require-accelerator"
start+=' </dev/null >>.rcgan-jax/log 2>&1 & echo $! >.rcgan-jax/pid'
# Print the new output until the process exits or STARTUP_SECONDS pass. A failure fails the launch.
report="timeout $(printf %q "${STARTUP_SECONDS:-60}")"
# shellcheck disable=SC2016 # the host expands these
report+=' tail --pid=$! -s 0.1 -c +$((offset + 1)) -f .rcgan-jax/log || true
if kill -0 $! 2>/dev/null; then echo "Running as process $!. The output continues in ~/.rcgan-jax/log."
elif wait $!; then echo "Finished."
else echo "rcgan-jax failed with exit status $?." >&2; exit 1; fi'

# Two steps, so that no host waits at the coordinator for one that is still installing.
on_every_host ssh "$tpu" --command="$lock; $install"
on_every_host ssh "$tpu" --command="$lock; $start; $report"
