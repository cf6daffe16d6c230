"""Split-conformal intervals: the posterior's mean ± a multiple of its standard deviation, fitted on held-out data.

The guarantee needs no calibrated sampler, only that new examples be exchangeable with the held-out ones.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from rcgan_jax.errors import InputError
from rcgan_jax.posterior import Summary

RELATIVE_MARGIN = 1e-6  # relative to an example's largest value; every interval is at least this wide
TOLERANCE = 1e-9  # keeps 0.9 × 10 from counting as more than 9


def _compute_rounding_margin(mean: Any) -> Any:
    return RELATIVE_MARGIN * abs(mean).max(axis=tuple(range(1, mean.ndim)), keepdims=True) + 1e-30


class Calibration(struct.PyTreeNode):
    multiplier: ArrayLike  # of the standard deviation: one number, or one for each entry

    def interval(self, summary: Summary) -> tuple[Array, Array]:
        """Return the lower and upper bounds (batch, ...). Summarise new examples as the held-out ones were."""
        mean = jnp.asarray(summary.mean)
        half_width = self.multiplier * (summary.std + _compute_rounding_margin(mean)) + _compute_rounding_margin(mean)
        return mean - half_width, mean + half_width


def _compute_nonconformity_scores(truth: ArrayLike, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
    """Return the smallest multiplier that covers each entry, and whether the entry is uncertain."""
    if any(np.iscomplexobj(part) for part in (truth, summary.mean)):
        raise InputError("an interval needs real values; summarise with a `view`, or a function with real values")
    values, mean, std = (np.asarray(part, np.float64) for part in (truth, summary.mean, summary.std))
    if values.shape != mean.shape or not values.ndim:
        raise InputError(f"the truth has shape {values.shape} and the summary {mean.shape}; both must be (batch, ...)")
    if not all(np.isfinite(part).all() for part in (values, mean, std)):
        raise InputError("the truth or the summary holds NaN or infinite values")
    margin = _compute_rounding_margin(mean)
    scores = (np.abs(values - mean) - margin).clip(0) / (std + margin)
    return scores, (std > margin) | (scores > 0)


def calibrate(
    truth: ArrayLike | Sequence[ArrayLike],
    summary: Summary | Sequence[Summary],
    level: float = 0.9,
    *,
    each_entry: bool = False,
) -> Calibration:
    """Calibrate on held-out true values (n, ...) and their summary, or on lists of such batches, of any sizes.

    For a scalar, a new example's interval holds its truth with probability at least `level`. For an image, that is
    the expected fraction of its pixels (conformal risk control), not counting those that the measurement fixes.
    With `each_entry`, it holds for every pixel or entry by itself.
    """
    if not 0 < level < 1:
        raise InputError(f"level is {level}; it must lie between 0 and 1")
    pairs: Any = [(truth, summary)] if isinstance(summary, Summary) else zip(truth, summary, strict=True)  # type: ignore[arg-type]
    batches = [_compute_nonconformity_scores(*pair) for pair in pairs]
    example_count = sum(len(scores) for scores, _ in batches)
    needed = level * (example_count + 1) - TOLERANCE  # total coverage required, if a new example is not covered at all
    if needed > example_count:
        min_count = math.ceil(level / (1 - level) - 1e-6)
        raise InputError(f"a level of {level:g} needs at least {min_count} calibration examples, got {example_count}")
    if each_entry:
        if len({scores.shape[1:] for scores, _ in batches}) > 1:
            raise InputError("each_entry needs examples of one shape")
        ordered = np.sort(np.concatenate([scores for scores, _ in batches]), axis=0)
        return Calibration(jnp.asarray(ordered[math.ceil(needed) - 1], jnp.float32))
    # Every example weighs 1, whatever its size. One without uncertain entries is covered by any multiplier.
    examples = [s[mask] if mask.any() else np.zeros(1) for batch in batches for s, mask in zip(*batch, strict=True)]
    weights = np.concatenate([np.full(scores.size, 1 / scores.size) for scores in examples])
    multiplier = np.quantile(np.concatenate(examples), needed / example_count, weights=weights, method="inverted_cdf")
    return Calibration(jnp.float32(multiplier))
