#!/usr/bin/env bash
# Install this checkout into its .venv on a cloud machine: `launch/install.sh cuda` picks cuda12 or cuda13 by the driver.
set -euo pipefail
extras=${1:?usage: launch/install.sh cuda|cuda12|cuda13|tpu|cpu}
cd "$(dirname "$0")/.."

readonly PYTHON_VERSION=3.11 # the one that CI tests; the newest often lacks wheels

# The minimum driver and compute capability are those of JAX's installation guide.
choose_cuda_extra() {
  local gpus driver capability extra=cuda13
  if ! gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader) || [[ -z $gpus ]]; then
    echo "nvidia-smi reports no GPU with driver 525 or later. ${gpus-}" >&2
    return 1
  fi
  while IFS=', ' read -r driver capability; do
    if ((${driver%%.*} < 525 || ${capability/./} < 52)); then
      echo "JAX needs driver 525 and compute capability 5.2, but this GPU has $driver and $capability" >&2
      return 1
    elif ((${driver%%.*} < 580 || ${capability/./} < 75)); then
      extra=cuda12
    fi
  done <<<"$gpus"
  echo $extra
}

case $extras in
  cuda) extras=$(choose_cuda_extra) ;;
  cpu) extras= ;;
esac
requirement=.${extras:+[$extras]}
echo "Installing $requirement with Python $PYTHON_VERSION"

# Debian's and Ubuntu's plain images have no pip.
if ! python3 -m pip --version &>/dev/null; then
  apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install --no-install-recommends python3-pip >/dev/null
fi

# uv downloads that Python if the image has another.
tools=$(mktemp -d)
trap 'rm -rf "$tools"' EXIT
python3 -m pip install --quiet --target "$tools" uv
"$tools/bin/uv" venv --quiet --allow-existing --python $PYTHON_VERSION .venv
"$tools/bin/uv" pip install --quiet --python .venv --reinstall-package rcgan-jax "$requirement"
