#!/usr/bin/env bash
# Run launch/install.sh in a minimal Debian 12, which has no Python, and train with the result. Needs root and debootstrap.
set -euo pipefail
cd "$(dirname "$0")/../.."

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
debootstrap --variant=minbase --include=ca-certificates bookworm "$root" >/dev/null
cp /etc/ssl/certs/ca-certificates.crt "$root/host-certificates.crt" # a proxy may have its own authority
mkdir "$root/checkout"
cp -R --parents setup.py pyproject.toml README.md rcgan_jax configs launch/install.sh "$root/checkout"

# In its own mount namespace, so that /proc is unmounted on exit.
unshare --mount --mount-proc="$root/proc" chroot "$root" env -i HOME=/root PATH=/usr/sbin:/usr/bin \
  PIP_CERT=/host-certificates.crt SSL_CERT_FILE=/host-certificates.crt bash -euxc '
    /checkout/launch/install.sh cpu
    /checkout/.venv/bin/rcgan-jax demo --workdir /run/demo --config.train.steps=4 --config.validation.examples=4
    test -s /run/demo/metrics.json'
echo "The installed environment trained."
