# From the checkout's root:  docker build -f launch/Dockerfile -t rcgan-jax .
# JAX's wheels bring CUDA with them, so the host needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim

# The host's driver is unknown at build time, and CUDA 12 runs on the most. Also "cuda13", "tpu", or empty for a CPU.
ARG EXTRAS=cuda12

COPY setup.py pyproject.toml README.md /opt/rcgan-jax/
COPY configs /opt/rcgan-jax/configs
COPY rcgan_jax /opt/rcgan-jax/rcgan_jax
RUN pip install --no-cache-dir "/opt/rcgan-jax${EXTRAS:+[$EXTRAS]}"

# Caches go to the mounted directory, so that they outlive the container under any --user.
ENV HOME=/work
WORKDIR /work
ENTRYPOINT ["rcgan-jax"]
CMD ["--help"]
