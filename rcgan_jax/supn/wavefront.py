"""Back-substitution for a triangular stencil, in time and memory proportional to its number of weights.

With radius r, entry (i, j, c) depends only on entries of a higher level t = (r + 1)·i + j + c, so each level is solved
at once. A level holds at most L = ⌈W / (r + 1)⌉ rows, and row i + L starts where row i ends. Putting row i in lane
i mod L therefore packs the levels into one array, in which every neighbour lies at a fixed offset.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

Tap = tuple[int, int, int]  # a neighbour's offset in rows, columns and channels


def back_substitute(taps: Sequence[Tap], bands: Array, rhs: Array) -> Array:
    """The x (H, W, C) with bands[0]·x + Σₖ bands[1 + k]·(x at taps[k]) = `rhs`.

    `bands` is (1 + taps, H·W·C), and zero wherever a tap points outside the image.
    """
    if not taps:
        return rhs / bands[0].reshape(rhs.shape)
    height, width, channels = rhs.shape
    row_stride = max(abs(b) for _, b, _ in taps) + 1
    row_count = -(-width // row_stride)
    lane_count, level_count = row_count * channels, row_stride * (height - 1) + width + channels - 1

    level, lane = jnp.arange(level_count)[:, None], jnp.arange(lane_count)
    c = lane % channels
    cycle, j = jnp.divmod(level - row_stride * (lane // channels) - c, row_count * row_stride)
    i = cycle * row_count + lane // channels
    is_valid = (i >= 0) & (i < height) & (j < width)
    entry = jnp.where(is_valid, (i * width + j) * channels + c, 0)
    packed_weights = jnp.where(is_valid[:, None], (bands[1:] / bands[0])[:, entry].swapaxes(0, 1), 0)
    packed_rhs = jnp.where(is_valid, (rhs.ravel() / bands[0])[entry], 0)

    offsets = [(row_stride * a + b + d - 1, a * channels + d) for a, b, d in taps]
    depth, wrap = (max(part) for part in zip(*offsets, strict=True))

    def solve_level(iteration: Array, solved: Array) -> Array:
        t = level_count - 1 - iteration
        later = jax.lax.dynamic_slice_in_dim(solved, t + 1, depth + 1)
        weights = packed_weights[t]
        values = packed_rhs[t] - sum(weights[k] * later[u, v : v + lane_count] for k, (u, v) in enumerate(offsets))
        # The first lanes are repeated at the end, so that a slice can wrap around.
        return jax.lax.dynamic_update_index_in_dim(solved, jnp.pad(values, (0, wrap), "wrap"), t, 0)

    empty = jnp.zeros_like(packed_rhs, shape=(level_count + depth + 1, lane_count + wrap))
    solved = jax.lax.fori_loop(0, level_count, solve_level, empty)
    i, j, c = jnp.indices(rhs.shape, sparse=True)
    return solved[row_stride * i + j + c, i % row_count * channels + c]
