"""`import-torch`: from a Lightning checkpoint of the official PyTorch code to an exported sampler."""

import logging
import math
from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from rcgan_jax.config import get_config
from rcgan_jax.data.mask_distribution import MaskDistribution
from rcgan_jax.errors import InputError
from rcgan_jax.exporting.run import write_export
from rcgan_jax.io.torch_checkpoint import open_torch_file
from rcgan_jax.models.unet import LATENT_CHANNELS, LEVEL_COUNT, UNet
from rcgan_jax.physics import MulticoilMRI
from rcgan_jax.sampling.sampler import Sampler

logger = logging.getLogger(__name__)

GENERATOR_PREFIX = "generator."
UNUSED_LAYER_PREFIXES = ("res_layer_1.", "down_sample_layers.0.bn.")  # built by the official generator, never called
BATCH_NORM_EPSILON = 1e-5
# The official reward is the standard deviation of two samples, which is this multiple of L_SD.
REWARD_RATIO = math.sqrt(2 / math.pi)

LayerParams = dict[str, np.ndarray]


def import_torch_checkpoint(checkpoint: Path, out: Path) -> None:
    """Write the checkpoint's MRI generator to the directory `out`, which `rcgan_jax.load` opens."""
    if not checkpoint.is_file():
        raise InputError(f"{checkpoint}: no such file")
    try:
        with open_torch_file(checkpoint) as saved:
            tensors = {
                name.removeprefix(GENERATOR_PREFIX): tensor.read_array()
                for name, tensor in _get_state_dict(saved).items()
                if name.startswith(GENERATOR_PREFIX) and _is_used(name.removeprefix(GENERATOR_PREFIX))
            }
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(f"{checkpoint}: cannot be read as a Lightning checkpoint ({error})") from error
    try:
        unet, params = convert_generator(tensors)
    except ValueError as error:
        raise InputError(f"{checkpoint}: does not hold the official MRI generator: {error}") from error

    sizes = {"data.virtual_coils": unet.channels // 2, "generator.width": unet.width, **_get_size_override(saved)}
    config = get_config("mri_paper", {"generator.name": "official_unet", **sizes})
    op = MulticoilMRI(MaskDistribution(config.mask, config.data.size).fixed_mask)  # type: ignore[arg-type]
    arrays = Sampler.from_config(config, {"network": {"network": params}}, op).export_arrays()
    arrays["sd_weights"] = np.array([REWARD_RATIO * _get_finite_number(saved, "beta_std", 1)], np.float32)
    step = _get_finite_number(saved, "global_step", 0)
    metadata: dict[str, Any] = {"step": step, "calibrated": None, "gain_db": None}
    if saved.get("is_valid") == 0:
        metadata["warning"] = "the official code marked it as not calibrated, so its variance may be wrong"
        logger.warning("%s: %s.", checkpoint, metadata["warning"])
    write_export(out, config, arrays, metadata)


def _get_state_dict(saved: Any) -> dict[str, Any]:
    if not (isinstance(saved, dict) and "state_dict" in saved):
        raise ValueError("it has no state_dict")
    return saved["state_dict"]


def _is_used(name: str) -> bool:
    return not name.startswith(UNUSED_LAYER_PREFIXES) and not name.endswith("num_batches_tracked")


def _get_finite_number(saved: dict[str, Any], key: str, default: int) -> float:
    value = saved.get(key)
    return value if isinstance(value, int | float) and math.isfinite(value) else default


def _get_size_override(saved: dict[str, Any]) -> dict[str, int]:
    try:
        return {"data.size": int(saved["hyper_parameters"]["args"].state["im_size"])}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def convert_generator(tensors: dict[str, np.ndarray]) -> tuple[UNet, dict[str, Any]]:
    """Return the U-Net and its parameters for the official generator's `tensors`. Raises ValueError on a mismatch."""
    reader = _LayerReader({name: tensor for name, tensor in tensors.items() if _is_used(name)})
    first = reader.read_convolution("down_sample_layers.0.conv_1")
    *_, input_channels, width = first["kernel"].shape
    channels = input_channels - LATENT_CHANNELS
    if channels < 2 or channels % 2:
        raise ValueError(f"it has {input_channels} input channels; expected 2 per coil plus {LATENT_CHANNELS}")
    measurement, latent = _split_inputs(first, channels)
    params = {"measurement_conv": measurement, "code_conv": latent, "body": _convert_body(reader)}
    if reader.unread_tensors:
        raise ValueError(f"{GENERATOR_PREFIX}{min(reader.unread_tensors)} belongs to no layer of it")
    unet = UNet(width, channels, has_folded_norm=True)
    _check_shapes(unet, params)
    return unet, params


class _LayerReader:
    """Converts the official layers to Flax's layout, and tracks the unread tensors."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self.unread_tensors = tensors

    def pop_tensor(self, name: str, axes: int = 1) -> np.ndarray:
        if name not in self.unread_tensors:
            raise ValueError(f"{GENERATOR_PREFIX}{name} is missing")
        values = self.unread_tensors.pop(name).astype(np.float32)
        if values.ndim != axes or not np.isfinite(values).all():
            raise ValueError(f"{GENERATOR_PREFIX}{name} has the wrong shape, or values that are not finite")
        return values

    def read_convolution(self, name: str, norm: str = "", transposed: bool = False) -> LayerParams:
        """With the batch normalisation `norm` folded in, as it acts in evaluation mode."""
        kernel = self.pop_tensor(f"{name}.weight", axes=4).transpose((2, 3, 0, 1) if transposed else (2, 3, 1, 0))
        bias = self.pop_tensor(f"{name}.bias")
        if norm:
            weight, variance = self.pop_tensor(f"{norm}.weight"), self.pop_tensor(f"{norm}.running_var")
            scale, mean = weight / np.sqrt(variance + BATCH_NORM_EPSILON), self.pop_tensor(f"{norm}.running_mean")
            kernel, bias = kernel * scale, (bias - mean) * scale + self.pop_tensor(f"{norm}.bias")
        return {"kernel": kernel[0, 0] if kernel.shape[:2] == (1, 1) else kernel, "bias": bias}

    def read_activation(self, name: str) -> LayerParams:
        return {"negative_slope": self.pop_tensor(f"{name}.weight").squeeze()}

    def read_conv_block(self, sequence: str, start: int = 0) -> tuple[LayerParams, LayerParams]:
        convolution, norm, activation = (f"{sequence}.{start + position}" for position in range(3))
        return self.read_convolution(convolution, norm), self.read_activation(activation)


def _split_inputs(convolution: LayerParams, channel_index: int) -> tuple[LayerParams, LayerParams]:
    """Two convolutions whose sum is this one over their stacked inputs."""
    first, second = np.split(convolution["kernel"], [channel_index], axis=-2)
    return convolution | {"kernel": first}, {"kernel": second}


def _convert_body(reader: _LayerReader) -> dict[str, LayerParams]:
    """Flax numbers the layers of each kind in creation order, so this follows the order of `unet.Body`."""
    body: dict[str, LayerParams] = {}
    counts: Counter[str] = Counter()

    def add_layers(layer_type: str, *layers: LayerParams) -> None:
        for layer in layers:
            body[f"{layer_type}_{counts[layer_type]}"] = layer
            counts[layer_type] += 1

    def add_conv_block(convolution: LayerParams, activation: LayerParams) -> None:
        add_layers("Conv3", convolution)
        add_layers("PReLU", activation)

    def add_residual(name: str) -> None:
        add_layers("Dense", reader.read_convolution(f"{name}.conv_1x1"))
        for start in (0, 3):
            add_conv_block(*reader.read_conv_block(f"{name}.conv_block", start))

    for level in range(LEVEL_COUNT):
        down = f"down_sample_layers.{level}"
        if level:
            add_layers("Conv3", reader.read_convolution(f"{down}.conv_1", f"{down}.bn"))
        add_layers("PReLU", reader.read_activation(f"{down}.activation"))
        add_residual(f"{down}.res")
        add_layers("Conv", reader.read_convolution(f"{down}.conv_3"))
    add_conv_block(*reader.read_conv_block("conv"))
    for level in range(LEVEL_COUNT):
        up = f"up_sample_layers.{level}"
        add_layers("Upsample", reader.read_convolution(f"{up}.conv_1", f"{up}.bn", transposed=True))
        merged, activation = reader.read_conv_block(f"{up}.layers")
        add_layers("Conv3", *_split_inputs(merged, merged["kernel"].shape[-2] // 2))
        add_layers("PReLU", reader.read_activation(f"{up}.activation"), activation)
        add_residual(f"{up}.layers.3")
    add_layers("Dense", reader.read_convolution("conv2.0"), reader.read_convolution("conv2.1"))
    return body


def _check_shapes(unet: UNet, params: dict[str, Any]) -> None:
    side, key = 2**LEVEL_COUNT, jax.random.key(0)
    y = jax.ShapeDtypeStruct((1, side, side, unet.channels // 2), np.complex64)
    template = jax.eval_shape(unet.init, key, y, MulticoilMRI(np.ones(side)), key[None])["params"]
    actual = traverse_util.flatten_dict(params, sep="/")
    for name, expected in traverse_util.flatten_dict(template, sep="/").items():
        if (shape := actual[name].shape) != expected.shape:
            raise ValueError(f"at width {unet.width}, {name} must have shape {expected.shape}, not {shape}")
