# Train on spot GPUs. After a preemption, SkyPilot finds new machines and the run resumes. From the checkout's root:
#   sky jobs launch launch/skypilot.yaml --env BUCKET=gs://NAME --env SCANS=DIRECTORY --env RUN=DIRECTORY
name: rcgan-jax

resources:
  infra: gcp # where the machines can reach a gs:// run directory
  accelerators: A100:1
  use_spot: true
  disk_size: 512 # GB, for the prepared cache: see docs/launch.md
  job_recovery:
    recover_on_exit_codes: [130] # saved and stopped

num_nodes: 1

envs:
  BUCKET: null # SkyPilot mounts only whole buckets
  SCANS: null # the directory of scans in it
  RUN: null # the run directory in it
  CACHE: "" # a directory in it for the prepared scans; without one, each new machine prepares them again
  CONFIG: mri
  OVERRIDES: --config.train.checkpoint_every=1000 # separated by spaces

file_mounts:
  # Only the package is uploaded, not the scans and runs in the checkout. Tasks start in ~/sky_workdir.
  ~/sky_workdir/setup.py: setup.py
  ~/sky_workdir/pyproject.toml: pyproject.toml
  ~/sky_workdir/README.md: README.md
  ~/sky_workdir/rcgan_jax: rcgan_jax
  ~/sky_workdir/configs: configs
  ~/sky_workdir/launch/install.sh: launch/install.sh
  /bucket:
    source: ${BUCKET}
    mode: MOUNT

setup: bash launch/install.sh cuda

run: |
  if [[ $BUCKET != gs://* ]]; then
    echo "BUCKET must be gs://NAME, or a preemption would take the run with it" >&2
    exit 1
  fi
  read -ra arguments <<<"$OVERRIDES"
  if [[ -n $CACHE ]]; then
    arguments+=(--config.data.cache_dir="${BUCKET%/}/$CACHE")
  fi
  if ((SKYPILOT_NUM_NODES > 1)); then
    read -r first_host <<<"$SKYPILOT_NODE_IPS"
    arguments+=(--coordinator "$first_host:29400")
    arguments+=(--num-processes "$SKYPILOT_NUM_NODES" --process-id "$SKYPILOT_NODE_RANK")
  fi
  .venv/bin/rcgan-jax train --config "$CONFIG" --workdir "${BUCKET%/}/$RUN" --require-accelerator \
    --config.data.path="/bucket/$SCANS" "${arguments[@]}"
