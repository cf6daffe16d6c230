"""Parallel-beam CT, through the Fourier slice theorem: matrix products, where interpolation would need a scatter."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops.linalg import HIGHEST
from rcgan_jax.ops.random import sample_bernoulli_mask
from rcgan_jax.physics.operator import Operator, SubsampledOperator, jit_inline


class Radon(Operator):
    """Maps images (batch, size, size, channels) to sinograms (batch, detectors, angles, channels).

    The geometry is that of scikit-image's `radon(circle=False)`. The line sums are divided by `scale`, which brings
    the operator's norm near 1.
    """

    size: int = struct.field(pytree_node=False)
    degrees: tuple[float, ...] = struct.field(pytree_node=False)

    @classmethod
    def evenly(cls, size: int, angles: int) -> "Radon":
        """Return the operator for `size` × `size` images and `angles` views evenly spaced over 180°."""
        return cls(size, tuple(np.linspace(0, 180, angles, endpoint=False).tolist()))

    @classmethod
    def from_arrays(cls, size: Any, degrees: Any) -> "Radon":  # type: ignore[override]
        return cls(int(size), tuple(np.asarray(degrees).tolist()))

    def export_arrays(self) -> dict[str, Any]:
        return {"size": np.array(self.size), "degrees": np.array(self.degrees)}

    @property
    def detector_count(self) -> int:
        return math.ceil(math.sqrt(2) * self.size)

    @property
    def scale(self) -> float:
        """The factor by which the line sums are divided."""
        return math.sqrt(self.size * len(self.degrees))

    def domain(self, y: Array) -> jax.ShapeDtypeStruct:
        rows, columns = self.detector_count, len(self.degrees)
        if y.ndim != 4 or y.shape[1:3] != (rows, columns):
            raise InputError(f"expected sinograms (batch, {rows}, {columns}, channels), got {y.shape}")
        return jax.ShapeDtypeStruct((len(y), self.size, self.size, y.shape[-1]), y.dtype)

    def _compute_fourier_basis(self, frequencies: np.ndarray) -> tuple[Array, Array]:
        """The cosines and sines (size, frequencies) at each pixel, as products of two small tables."""
        step = math.isqrt(self.size)
        positions = np.arange(0, self.size, step) - self.size // 2, np.arange(step)
        tables = [np.exp(2j * np.pi * np.outer(part, frequencies)).astype(np.complex64) for part in positions]
        coarse, fine = jax.lax.optimization_barrier(tables)  # or XLA would store their product in the program
        basis = (coarse[:, None] * fine).reshape(-1, frequencies.size)[: self.size]
        return basis.real, basis.imag

    @jit_inline
    def apply(self, x: Array) -> Array:
        if x.ndim != 4 or x.shape[1:3] != (self.size, self.size):
            raise InputError(f"expected images (batch, {self.size}, {self.size}, channels), got {x.shape}")
        radians = np.radians(self.degrees)
        directions = np.stack([-np.sin(radians), np.cos(radians)])[:, None]  # along rows and along columns
        frequencies = np.fft.rfftfreq(self.detector_count)[:, None] * directions  # in cycles per pixel
        (row_cos, row_sin), column_basis = map(self._compute_fourier_basis, frequencies)
        even, odd = (jnp.einsum("bhwc,wk->bchk", x, basis, precision=HIGHEST) for basis in column_basis)
        slices = jax.lax.complex((even * row_cos - odd * row_sin).sum(2), -(even * row_sin + odd * row_cos).sum(2))
        # The spectrum of a pixel, between whose centres the image is bilinear.
        footprint = (np.prod(np.sinc(frequencies) ** 2, axis=0) / self.scale).astype(np.float32)
        spectra = slices.reshape(len(x), -1, *footprint.shape) * footprint
        projections = jnp.fft.irfft(spectra, self.detector_count, axis=2)
        return jnp.moveaxis(jnp.fft.fftshift(projections, 2), 1, -1)

    @partial(jit_inline, static_argnames="max_gain")
    def _back_project(self, y: Array, max_gain: float) -> Array:
        # The ramp starts as a kernel in space (Kak and Slaney, 3.61), since sampling |f| itself would lose the mean.
        offsets = np.abs(np.arange(2 * self.detector_count) - self.detector_count)
        ramp = np.where(offsets == 0, 0.25, -(offsets % 2) / (np.pi * np.maximum(offsets, 1)) ** 2)
        gains = np.pi * self.size * np.fft.rfft(np.fft.ifftshift(ramp)).real
        kernel, indices = np.fft.irfft(np.minimum(gains, max_gain)), np.arange(self.detector_count)
        matrix = kernel[indices[:, None] - indices]
        return self.adjoint(jnp.einsum("de,beac->bdac", matrix.astype(np.float32), y, precision=HIGHEST))

    def pseudo_inverse(self, y: Array) -> Array:
        """Filtered back-projection with the ramp filter, for angles spread evenly over 180°."""
        return self._back_project(y, np.inf)

    def compute_condition(self, y: Array) -> Array:
        """Back-project with the ramp clipped where views stop overlapping. Unclipped, it diverges when iterated."""
        return self._back_project(y, len(self.degrees))

    def project(self, x: Array, y: Array) -> Array:
        """Approximate: the operator is too ill-conditioned for a few steps to reach y exactly."""
        return x + super().pseudo_inverse(y - self.apply(x))

    def subsample_measurements(self, keys: Array, y: Array, fraction: float) -> Operator:
        """Drop entire views, since neighbouring detectors are strongly correlated."""
        return SubsampledOperator(self, sample_bernoulli_mask(keys, (1, y.shape[2], 1), 1 - fraction))
