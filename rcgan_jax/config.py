"""Finding, overriding, checking and storing configs."""

import ast
import copy
import difflib
import importlib
import pkgutil
import runpy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from rcgan_jax.errors import InputError, get_option

COMPONENT_KEYS = ("problem", "method", "generator.name", "critic.name")  # each holds a registry name or a class
CUSTOM_COMPONENT = "custom"  # what run.json stores for a class
TFDS_PREFIX = "tfds:"  # of a data.path
# Keys that a stored config may lack, each with the value that such a run was trained with.
IMPLIED_DEFAULTS = {"method": "rcgan", "train.rematerialise": False, "train.shard_state": False}
IMPLIED_SCAN_DEFAULTS = {"data.axes": "", "data.compact_cache": False}
OPERATOR_PREFIX = "operator."
# Results are shared, and paths can identify users and patients. The content of a `file` is stored as an array.
REDACTED_KEY_SUFFIXES = {"path": "", "_dir": "", "_directory": "", "init_from": "", "file": "(stored)"}
MINIMUM_VALUES = {
    **dict.fromkeys(("seed", "data.noise", "adaptation.learning_rate", "optimizer.learning_rate"), 0),
    **dict.fromkeys(("data.virtual_coils", "data.first_slices", "data.overlap", "mask.ranges"), 1),
    **dict.fromkeys(("generator.stages", "operator.angles", "operator.side", "data.cache_workers"), 1),
    **dict.fromkeys(("train.steps", "train.batch_size", "train.microbatches", "train.keep_checkpoints"), 1),
    **dict.fromkeys(("train.log_every", "train.checkpoint_every", "loss.penalty_every", "loss.eigen.every"), 1),
    **dict.fromkeys(("validation.every", "validation.examples"), 1),
    **dict.fromkeys(("generator.sampler.levels", "loss.samples"), 2),
    "data.size": 8,
}


def get_config(name_or_file: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Return a named config or a .py file's `get_config()`, after applying `+overlay` suffixes and `overrides`.

    `overrides` maps dotted keys to values. A string is parsed, unless the key's type is `str`.
    """
    configs = importlib.import_module("rcgan_jax.configs")
    overlays = importlib.import_module("rcgan_jax.configs.variants").OVERLAYS
    source, suffix, rest = name_or_file.rpartition(".py")
    if suffix:
        config, overlay_names = _load_config_file(Path(source + suffix)), rest.split("+")[1:]
    else:
        name, *overlay_names = rest.split("+")
        modules = {info.name: f"{configs.__name__}.{info.name}" for info in pkgutil.iter_modules(configs.__path__)}
        del modules["base"], modules["variants"], modules["one_network"], modules["scans"]
        config = importlib.import_module(get_option("the config", name, modules)).get_config()
    importlib.import_module("rcgan_jax.configs.base").allow_classes(config)
    for overlay in overlay_names:
        method, apply_overlay = get_option("the overlay", overlay, overlays)
        if method != config.get("method", "rcgan"):
            raise InputError(f"+{overlay} is for the method {method}, and this config's is {config.method}")
        apply_overlay(config)
    for key, value in (overrides or {}).items():
        _apply_override(config, key, value)
    if "data.size" in (overrides or {}) and "size_from_scans" in config.data:
        config.data.size_from_scans = False
    return config


def _load_config_file(path: Path) -> ConfigDict:
    if not path.is_file():
        raise InputError(f"{path}: no such config file")
    try:
        return runpy.run_path(str(path))["get_config"]().unlock().lock()
    except Exception as error:
        raise InputError(f"{path}: calling get_config() failed with {type(error).__name__}: {error}") from error


def flatten_config(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _apply_override(config: ConfigDict, key: str, value: Any) -> None:
    values_by_key = dict(flatten_config(config.to_dict()))
    if key not in values_by_key:
        matches = difflib.get_close_matches(key, values_by_key, n=1)
        raise InputError(f"the config has no key {key}" + (f"; did you mean {matches[0]}?" if matches else ""))
    try:
        parsed = _parse_value(value, values_by_key[key]) if isinstance(value, str) else value
        config.update_from_flattened_dict({key: parsed})
    except (ValueError, SyntaxError, TypeError) as error:
        raise InputError(f"{key} cannot be {value!r}; it takes a value like {values_by_key[key]!r}") from error


def _parse_value(text: str, current_value: Any) -> Any:
    if isinstance(current_value, str):
        return text
    if isinstance(current_value, tuple) and isinstance(current_value[0], str):
        return tuple(item.strip(" '\"") for item in text.strip("()[],").split(","))
    value = ast.literal_eval(text.capitalize())  # also reads true, false and none
    if isinstance(current_value, tuple):
        return tuple(value) if isinstance(value, list | tuple) else (value,)
    if value is None and current_value is not None:
        raise ValueError("this key needs a value")
    return value


def make_inference_config(stored: ConfigDict, overrides: Mapping[str, Any] | None) -> ConfigDict:
    """Return a copy of `stored` with `overrides`, which may set only keys that are mutable after training."""
    config = copy.deepcopy(stored)
    mutable_prefixes = ["generator.sampler.", "rescale_samples"]
    if "adaptation" in config:  # a calibrated standard deviation is valid only for the training operator
        mutable_prefixes += [OPERATOR_PREFIX, "data.noise", "adaptation."]
    if has_operator_override(overrides) and "file" in config.get("operator", ()):
        config.operator.file = ""  # the file would take precedence over the overrides
    for key, value in (overrides or {}).items():
        _apply_override(config, key, value)
        if not key.startswith(tuple(mutable_prefixes)):
            raise InputError(f"{key} was fixed by training; fine-tune with train.init_from to change it")
        if key == "data.noise" and config.data.noise:
            config.data_consistency = False  # the projection would copy the noise into the image
    check_config(config)
    return config


def has_operator_override(overrides: Mapping[str, Any] | None) -> bool:
    return any(key.startswith(OPERATOR_PREFIX) for key in overrides or ())


def check_config(config: ConfigDict) -> None:
    for key, value in flatten_config(config.to_dict()):
        if key in MINIMUM_VALUES and isinstance(value, int | float) and value < MINIMUM_VALUES[key]:
            raise InputError(f"{key} is {value}; it must be at least {MINIMUM_VALUES[key]}")


def serialise_config(config: ConfigDict) -> dict[str, Any]:
    """Return a JSON-compatible dict. A run stores no code, so a user's class becomes `CUSTOM_COMPONENT`."""
    serialised = config.to_dict()
    for key in COMPONENT_KEYS:
        section, _, name = key.rpartition(".")
        settings = serialised.get(section, {}) if section else serialised
        if not isinstance(settings.get(name, ""), str):
            settings[name] = CUSTOM_COMPONENT
    return serialised


def redact_paths(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return a replacement for each value of the flat `settings` that is a path."""
    replacements = {}
    for key, value in settings.items():
        if isinstance(value, str | Path) and value:
            matches = [text for suffix, text in REDACTED_KEY_SUFFIXES.items() if key.endswith(suffix)]
            if matches or str(value).startswith(("/", "~/", "gs://")):
                replacements[key] = matches[0] if matches else ""
    return replacements


def apply_user_classes(stored: ConfigDict, user_config: ConfigDict | None) -> ConfigDict:
    """Return a run's config with the problem and generator classes of `user_config`, which sampling needs."""
    if user_config is None:
        return stored
    if isinstance(user_config.problem, str) and user_config.problem != stored.problem:
        raise InputError(f"--config is of the problem {user_config.problem}, and the run's is {stored.problem}")
    settings = stored.to_dict() | {"problem": user_config.problem}
    if stored.generator.name == CUSTOM_COMPONENT and isinstance(user_config.generator.name, type):
        settings["generator"]["name"] = user_config.generator.name
    return ConfigDict(settings)


def resolve_component(key: str, value: Any, registry: Mapping[str, str], package: str, base_class: Any) -> Any:
    """Return `value` if it is a subclass of `base_class`, or import its `registry` entry from `package`."""
    if value == CUSTOM_COMPONENT:
        raise InputError(f"this run's {key} is defined in your own config file; name that file again with --config")
    if isinstance(value, str):
        return pkgutil.resolve_name(f"{package}.{get_option(key, value, registry)}")
    if not (isinstance(value, type) and issubclass(value, base_class)):
        raise InputError(f"{key} is {value!r}; it must be one of {', '.join(registry)}, or a subclass of {base_class}")
    return value


def add_implied_defaults(config: ConfigDict) -> ConfigDict:
    reads_scans = "acquisition" in config.get("data", ())  # also true of a problem that builds on MRI's config
    with config.unlocked():
        for key, value in (IMPLIED_DEFAULTS | (IMPLIED_SCAN_DEFAULTS if reads_scans else {})).items():
            section, _, name = key.rpartition(".")
            settings = config[section] if section else config
            if name not in settings:
                settings[name] = value
    return config


def deserialise_config(settings: Any) -> Any:
    if isinstance(settings, dict):
        return ConfigDict({key: deserialise_config(value) for key, value in settings.items()}).lock()
    return tuple(map(deserialise_config, settings)) if isinstance(settings, list) else settings
