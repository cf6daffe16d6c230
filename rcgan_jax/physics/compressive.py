"""Block compressive sensing: one matrix measures every square block of an image."""

import hashlib
import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.ops.linalg import HIGHEST
from rcgan_jax.physics.operator import Operator


@dataclass(frozen=True)
class _StaticArray:
    """A hashable array that is compiled in as a constant. A pytree leaf would be copied for every example."""

    values: np.ndarray = field(compare=False, repr=False)
    identity: tuple[tuple[int, ...], bytes]  # the shape and the SHA-256 of `values`


class BlockSensing(Operator):
    """Maps images (batch, H, W, channels) to (batch, H / side, W / side, channels, M). See `of` and `gaussian`."""

    static_matrix: _StaticArray = struct.field(pytree_node=False)

    @classmethod
    def of(cls, matrix: np.ndarray) -> "BlockSensing":
        """Return the operator for a real `matrix` (M, side²) with orthonormal rows. Blocks are flattened row by row."""
        matrix = np.asarray(matrix)
        if matrix.ndim != 2 or matrix.dtype.kind != "f" or math.isqrt(matrix.shape[1]) ** 2 != matrix.shape[1]:
            raise InputError(f"expected a real matrix (M, side²), got {matrix.dtype} {matrix.shape}")
        if not 0 < len(matrix) <= matrix.shape[1] or not np.allclose(matrix @ matrix.T, np.eye(len(matrix)), atol=1e-4):
            raise InputError("the matrix's rows must be orthonormal; orthonormalise them, and y with them")
        return cls.from_arrays(matrix)

    @classmethod
    def gaussian(cls, ratio: float, side: int = 33, seed: int = 0) -> "BlockSensing":
        """Return an operator with M = `ratio`·side² orthonormalised Gaussian rows. Rows are nested across ratios."""
        rows = np.random.default_rng(seed).standard_normal((max(round(ratio * side**2), 1), side**2))
        return cls.of(np.linalg.qr(rows.T)[0].T)

    @classmethod
    def from_arrays(cls, matrix: Any) -> "BlockSensing":  # type: ignore[override]
        values = np.array(matrix, np.float32)
        return cls(_StaticArray(values, (values.shape, hashlib.sha256(values.tobytes()).digest())))

    def export_arrays(self) -> dict[str, Any]:
        return {"matrix": self.matrix}

    @property
    def matrix(self) -> np.ndarray:
        return self.static_matrix.values

    @property
    def side(self) -> int:
        return math.isqrt(self.matrix.shape[1])

    def domain(self, y: Array) -> jax.ShapeDtypeStruct:
        if y.ndim != 5 or y.shape[-1] != len(self.matrix):
            raise InputError(f"expected y of shape (batch, rows, columns, channels, {len(self.matrix)}), got {y.shape}")
        return jax.ShapeDtypeStruct((len(y), y.shape[1] * self.side, y.shape[2] * self.side, y.shape[3]), y.dtype)

    def apply(self, x: Array) -> Array:
        (batch, height, width, channels), side = x.shape, self.side
        if height % side or width % side:
            raise InputError(f"an image of {height}×{width} does not divide into blocks of {side}×{side}; pad it")
        blocks = x.reshape(batch, height // side, side, width // side, side, channels).transpose(0, 1, 3, 5, 2, 4)
        return jnp.matmul(blocks.reshape(*blocks.shape[:4], side**2), self.matrix.T, precision=HIGHEST)

    def pseudo_inverse(self, y: Array) -> Array:
        return self.adjoint(y)
