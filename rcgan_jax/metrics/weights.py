"""Pretrained backbones: find a timm checkpoint, on the hub or in a directory, and read it as Flax variables."""

from functools import cache
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax import traverse_util
from safetensors import SafetensorError, safe_open

from rcgan_jax.errors import MetricUnavailableError
from rcgan_jax.metrics.backbones import VGG16, InceptionV3

_REPOSITORY_ID = "timm/{}.tv_in1k"
_NETWORKS = {"vgg16": VGG16, "inception_v3": InceptionV3}
_TORCH_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


def load_backbone(name: str, directory: str | None = None) -> dict[str, Any]:
    """Return the variables of "vgg16" or "inception_v3". With `directory`, the hub is not contacted."""
    path = _find_weights(name, Path(directory).expanduser()) if directory else _download_weights(name)
    variables = {}
    try:
        with safe_open(path, framework="numpy") as file:
            for key, (torch_name, shape) in get_checkpoint_layout(name).items():
                value = file.get_tensor(torch_name)
                if value.shape != shape:
                    raise SafetensorError(f"{torch_name} has shape {value.shape}, not {shape}")
                variables[key] = jnp.asarray(value.transpose(2, 3, 1, 0) if value.ndim == 4 else value, jnp.float32)
    except (OSError, SafetensorError) as error:
        reason = f"the file does not hold the {name} weights. {_format_download_hint(name)}"
        raise MetricUnavailableError(reason, f"{path} ({error})") from error
    return traverse_util.unflatten_dict(variables)


@cache
def get_checkpoint_layout(name: str) -> dict[tuple[str, ...], tuple[str, tuple[int, ...]]]:
    """For each Flax variable of a backbone, its name and shape in the checkpoint."""
    variables = jax.eval_shape(lambda: _NETWORKS[name]().init(jax.random.key(0), jnp.zeros((1, 299, 299, 3))))
    return {
        # Kernels are (H, W, in, out) here and (out, in, H, W) there.
        (collection, layer, leaf): (f"{layer}.{_TORCH_NAMES[leaf]}", value.shape[:1:-1] + value.shape[:2])
        for (collection, layer, leaf), value in traverse_util.flatten_dict(variables).items()
    }


def _find_weights(name: str, directory: Path) -> Path:
    for path in (directory / f"{name}.safetensors", directory / "model.safetensors"):
        if path.is_file():
            return path
    reason = f"the weights directory has no {name}.safetensors. {_format_download_hint(name)}"
    raise MetricUnavailableError(reason, str(directory))


def _download_weights(name: str) -> Path:
    import huggingface_hub  # slow to import, and most runs never need it

    try:
        return Path(huggingface_hub.hf_hub_download(_REPOSITORY_ID.format(name), "model.safetensors"))
    except Exception as error:  # the hub's errors and its HTTP client's have no narrower base class
        cause = f"could not download the {name} weights ({type(error).__name__})"
        raise MetricUnavailableError(f"{cause}. {_format_download_hint(name)}") from error


def _format_download_hint(name: str) -> str:
    url = f"https://huggingface.co/{_REPOSITORY_ID.format(name)}"
    return f"Save model.safetensors from {url} as DIR/{name}.safetensors, and pass DIR as the weights directory."
