"""Checks on the values of `y` and `op`. Inside jit the values are unknown, and nothing is checked."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.physics import MulticoilMRI, masks

Function = TypeVar("Function", bound=Callable[..., Any])

# K-space is concentrated where the mask is set, and its Fourier transform is not. Coil images are the reverse.
MAX_KSPACE_MAGNITUDE_RATIO = 0.25  # the mean outside the mask, divided by the mean inside it
MAX_UNMEASURED_ENERGY_FRACTION = 0.1


@jax.jit
def _reduce_magnitudes(y: Array) -> Array:
    """Reduce the last axis on the device, so that little is copied to the host. NaN and infinity propagate."""
    return jnp.abs(y).mean(axis=-1)


def _is_kspace(y: Any, magnitude: np.ndarray, mask: np.ndarray) -> bool:
    """Test the first example of `y`, given its `magnitude` and `mask` (H, W). Valid input rarely needs the FFT."""
    if mask.all() or not mask.any() or magnitude[~mask].mean() >= MAX_KSPACE_MAGNITUDE_RATIO * magnitude[mask].mean():
        return False
    spectrum = np.fft.fft2(np.asarray(y)[0].astype(np.complex128), axes=(0, 1))
    energy = np.fft.fftshift(np.square(np.abs(spectrum)).sum(axis=-1))
    return bool(energy[~mask].sum() > MAX_UNMEASURED_ENERGY_FRACTION * energy.sum())


def _is_readable(array: Any) -> bool:
    if isinstance(array, jax.core.Tracer):
        return False
    return array.is_fully_addressable if isinstance(array, Array) else isinstance(array, np.ndarray)


def check_measurement(y: Any, op: Any) -> None:
    # Inside jit, a constant `y` is readable, but its reduction is traced, and then eliminated as dead code.
    if not (_is_readable(y) and y.ndim and _is_readable(reduced := _reduce_magnitudes(y))):
        return
    magnitudes = np.asarray(reduced)
    if not np.isfinite(magnitudes).all():
        raise InputError("y has NaN or infinite values; it must be finite")
    if not (isinstance(op, MulticoilMRI) and _is_readable(op.mask)):
        return
    grid_masks = np.array(op.mask, ndmin=3) != 0
    if y.ndim != 4 or grid_masks.shape[1:] not in (y.shape[1:3], (1, y.shape[2])):
        return  # the operator reports a wrong shape
    if any(map(masks.is_in_fft_order, grid_masks)):
        raise InputError("op.mask is densest at its edges; fftshift it, so that zero frequency is central")
    if _is_kspace(y, magnitudes[0], np.broadcast_to(grid_masks[0], magnitudes.shape[1:])):
        raise InputError("y is k-space, and must be zero-filled coil images; convert it with MulticoilMRI.from_kspace")


def validate_measurement(function: Function) -> Function:
    """Decorate a function of a sampler, `y` and `op`, so that it calls `check_measurement` first."""
    names = list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def call_function(*positional: Any, **keywords: Any) -> Any:
        arguments = dict(zip(names, positional, strict=False)) | keywords
        op = arguments.get("op")
        check_measurement(arguments.get("y"), getattr(arguments.get(names[0]), "op", None) if op is None else op)
        return function(*positional, **keywords)

    return cast(Function, call_function)
