"""Scans as release 0.3.0 read them. Only a run that began under that release uses this, to resume on the same data."""

import logging
from dataclasses import replace

import numpy as np

from rcgan_jax.io.scans.sampling_pattern import MIN_COVERAGE, make_range_flags
from rcgan_jax.io.scans.scan import Scan
from rcgan_jax.physics.masks import fill_span

logger = logging.getLogger(__name__)


def zero_fill_margins(scan: Scan) -> Scan:
    """Treat the omitted side of partial Fourier and of an asymmetric echo as known zeros, and impute nothing."""
    if scan.is_fully_sampled or scan.masks is None:
        return scan
    masks = scan.masks if scan.imputed is None else scan.masks & ~scan.imputed
    measured = np.stack([(values != 0).any(axis=0) for values in scan.kspace])
    rows, columns = fill_span(measured.max(axis=(0, 2))), measured.max(axis=(0, 1))
    scan = replace(scan, masks=masks, imputed=None)
    if scan.column_limits:
        scan = replace(scan, acquired=fill_span(columns) | make_range_flags(len(columns), scan.column_limits))
    if measured.sum() < MIN_COVERAGE * rows.sum() * measured.any(axis=1).sum():  # a 2-D mask
        return scan
    if (columns != fill_span(columns)).any():
        return replace(scan, masks=masks.max(axis=1, keepdims=True))
    logger.warning("%s is partial Fourier, and is zero-filled because the run began that way.", scan.path.name)
    return replace(scan, acquired=columns, is_fully_sampled=True, masks=None)
