"""Standard errors and confidence intervals from a bootstrap over independent units, such as subjects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

CONFIDENCE_LEVEL = 0.95


def iterate_resamples(unit_count: int, replicate_count: int) -> Iterator[np.ndarray]:
    """Yield the number of draws (unit_count,) of each unit. The seed is fixed, so methods share their resamples."""
    rng = np.random.default_rng(0)
    for _ in range(replicate_count):
        yield np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)


@dataclass(frozen=True)
class BootstrapEstimate:
    value: float
    replicates: np.ndarray  # the statistic on each resample, or NaN where it is undefined
    unit_count: int  # at least 2

    def __sub__(self, other: "BootstrapEstimate") -> "BootstrapEstimate":
        """The paired difference of two statistics of the same units."""
        return BootstrapEstimate(self.value - other.value, self.replicates - other.replicates, self.unit_count)

    def compute_standard_error(self) -> float:
        """With Bessel's correction, since the bootstrap variance is too small by (n − 1)/n."""
        return float(np.sqrt(np.nanvar(self.replicates) * self.unit_count / (self.unit_count - 1)))

    def compute_interval(self) -> list[float]:
        """Student's interval. A percentile interval is too narrow for few units, and CFID's replicates are biased."""
        half_width = float(stdtrit(self.unit_count - 1, (1 + CONFIDENCE_LEVEL) / 2)) * self.compute_standard_error()
        return [self.value - half_width, self.value + half_width]

    def compute_sign_agreement(self) -> float:
        """The fraction of the replicates that have the sign of `value`."""
        return float(np.mean(np.sign(self.replicates) == np.sign(self.value)))
