"""Every documented name must keep resolving. Add entries to these tables; never remove or rename one."""

import ast
import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import flax.linen as nn
import pytest
from helpers import run_cli
from rcgan_jax.configs import variants

import rcgan_jax
from rcgan_jax.config import flatten_config
from rcgan_jax.data.problem import Problem
from rcgan_jax.methods import METHODS, build_method
from rcgan_jax.models import CRITICS, GENERATORS, build_critic, build_generator
from rcgan_jax.physics import views
from rcgan_jax.problems import PROBLEMS, get_problem_class
from rcgan_jax.runtime.mesh import DataParallelMesh

ROOT = Path(__file__).parents[1]
OPERATOR_METHODS = "apply domain adjoint pseudo_inverse project restrict"
POSTERIOR_ATTRIBUTES = "mean sample covariance_row covariance_times variance_map"
# Paths are "module:attribute", relative to rcgan_jax.
ATTRIBUTES = {
    ":Sampler": "sample reconstruct draws_samples",
    ".errors:": "InputError",
    ".batch:Batch": "x op y",
    ".data.problem:Problem": "training_size training_example validation_set",
    ".data.images:ImageProblem": "make_operator measure local",
    **{
        f".physics:{name}": OPERATOR_METHODS
        for name in ("Operator", "MulticoilMRI", "SingleCoilMRI", "Masking", "Blur", "Downsampling", "BlockSensing")
    },
    ".physics:Radon": f"{OPERATOR_METHODS} evenly scale",
    ".physics:": "espirit sense_combine root_sum_of_squares to_kspace",
    ".physics:views": "rss sense complex_sense",
    ".conformal:Calibration": "interval multiplier",
    ".metrics:": "psnr ssim gain_db coverage crps cfid fid FeatureStatistics",
    ".metrics.frechet:": "cfid fid FeatureStatistics MIN_EXAMPLES",
    ".metrics:FeatureStatistics": "update summary",
    ".supn:": "fit_posterior modelled_image nearest_factor stencil Alternating Variational",
    ".supn:SparseFactor": "solve",
    ".supn:SparseGaussian": f"{POSTERIOR_ATTRIBUTES} log_density entropy",
    ".models:": "Estimator",
    ".models:Generator": "encode decode",
    ".configs.base:": "get_config",
}
RESULT_ATTRIBUTES = {
    ".posterior:summarise": "mean std quantiles",
    ".posterior:principal_directions": "vectors std share",
    ".metrics:cfid": "total mean cov",
    ".supn:fit_posterior": POSTERIOR_ATTRIBUTES,
}
# Parameters before "*" keep their positions too.
PARAMETERS = {
    ":load": "path * adapt_steps overrides",
    ":get_config": "name_or_file overrides",
    ":train": "config workdir * report",
    ":evaluate": "run data * truth acceleration axes features perceptual weights_dir config report adapt_steps "
    "overrides",
    ":compare": "runs data out * truth acceleration axes features perceptual weights_dir config",
    ":export": "run out * stablehlo num_samples shape",
    ":Sampler.sample": "self key y op num_samples * view",
    ":Sampler.reconstruct": "self y op * view",
    ".stablehlo:to_program": "sampler y op num_samples",
    ".batch:Batch": "x op y",
    ".data.problem:Problem.training_example": "self index rng",
    ".data.images:ImageProblem.measure": "self x rng",
    ".physics:Operator.apply": "self x",
    ".physics:Operator.domain": "self y",
    ".physics:MulticoilMRI": "mask",
    ".physics:SingleCoilMRI": "mask",
    ".physics:Masking": "mask",
    ".physics:BlockSensing.gaussian": "ratio side seed",
    ".physics:BlockSensing.of": "matrix",
    ".physics:Radon.evenly": "size angles",
    ".physics:espirit": "y op",
    ".posterior:summarise": "sampler key y op function * num_samples quantiles view",
    ".posterior:detection_probability": "sampler key y op classifier",  # it forwards keywords to summarise
    ".posterior:principal_directions": "samples count",
    ".conformal:calibrate": "truth summary level * each_entry",
    ".conformal:Calibration.interval": "self summary",
    **{f".metrics:{name}": "truth estimate peak" for name in ("psnr", "ssim")},
    **{f".metrics:{name}": "truth samples" for name in ("gain_db", "coverage", "crps")},
    ".metrics:cfid": "x y samples",
    ".metrics:fid": "a b",
    ".metrics:FeatureStatistics.update": "self x y samples",
    ".metrics.features:load_features": "name folder",
    ".metrics.perceptual:load_perceptual": "name folder",
    ".supn:fit_posterior": "sampler y op * fit",
    ".supn:modelled_image": "sampler x y op",
    ".supn:nearest_factor": "deviations radius",
    ".supn:stencil": "radius channels",
    ".supn:Alternating": "rounds tolerance",
    ".supn:Variational": "steps samples learning_rate",
    ".supn:SparseFactor": "log_diagonal weights",
    ".supn:SparseGaussian": "mean factor",
    ".supn:SparseGaussian.log_density": "self x",
    ".supn:SparseGaussian.covariance_times": "self v",
    ".configs.one_network:use_dual_domain": "config",
    ".configs.supn_tiny:use_supn": "config",
}
CONFIG_NAMES = """compressive ct deblurring demo denoising dual_domain_cs dual_domain_ct dual_domain_mri
    dual_domain_scans dual_domain_scans_tiny dual_domain_tiny gaussian images inpainting_paper inpainting_tiny mri
    mri_paper mri_small mri_tiny paired radial_mri score_inpainting score_mri score_tiny super_resolution supn_paper
    supn_tiny varnet varnet_tiny"""
OVERLAYS = {
    "mri_tiny": "plain adler ohayon variance pca",
    "inpainting_tiny": "comodgan",
    "dual_domain_tiny": "published supervised",
}
CONFIG_KEYS = {
    "": "data_consistency method problem seed",
    "adaptation.": "learning_rate",
    "critic.": "name paired sees_image widths",
    "data.": "acquisition axes cache_dir channels combine dimensions diversify examples first_slices fit flip noise "
    "noise_variance overlap path range size tfds_dir virtual_coils y_range y_shape",
    "generator.": "bounded cascades code_size damped dimensions dropout fit head_widths mapping_layers maps_pools "
    "maps_width name noise pools rate sees_mask solver_steps stages virtual_coils widening width widths",
    "generator.fits.alternating.": "rounds tolerance",
    "generator.fits.variational.": "learning_rate samples steps",
    "generator.sampler.": "highest langevin_steps levels lowest name softness step_size",
    "generator.vae.": "latents name radius size widths",
    "loss.": "adversarial covariance_weight distance drift edge_weight hidden_share image_scales image_weight "
    "injected_noise normalise penalty penalty_every reward samples turn",
    "loss.eigen.": "components every values_from vectors_from weight",
    "mask.": "acceleration centre file patterns ranges two_dimensional warn_outside",
    "operator.": "angles deviation factor file kernel_file ratio seed side",
    "optimizer.": "average_decay clip critic_learning_rate final_share first_stage learning_rate momentum name "
    "schedule_steps second_rate warmup_steps",
    "train.": "batch_size checkpoint_every init_from keep_checkpoints log_every microbatches rematerialise "
    "shard_state steps",
    "validation.": "average_first every examples features group_tolerance initial_sd_weight tolerance tuning_rate "
    "weights_dir",
}
PROBLEM_NAMES = """mri measured_mri gaussian inpainting denoising super_resolution deblurring compressive radial_mri ct
    paired"""
CRITIC_NAMES = "patch paper dense comodgan comodgan_minibatch"
# Each registry value, with a named config whose other settings fit it.
METHOD_CONFIGS = {
    "rcgan": "mri_tiny",
    "supn": "supn_tiny",
    "dual_domain": "dual_domain_tiny",
    "supervised": "varnet_tiny",
    "score": "score_tiny",
}
GENERATOR_SETTINGS = {
    "multicoil_trunk_head": {"virtual_coils": 2, "widths": (4,), "head_widths": (4,), "stages": 1, "solver_steps": 1},
    "soft_sense": "mri",
    "multicoil_unet": "mri_paper",
    "official_unet": "mri_paper",
    "trunk_head": "denoising",
    "linear": "gaussian",
    "comodgan": "inpainting_tiny",
    "supn": "supn_tiny",
    "unrolled": "dual_domain_cs",
    "unrolled_memory": "dual_domain_tiny",
    "multicoil_trunk": "dual_domain_scans_tiny",
    "varnet": "varnet_tiny",
    "score": "score_tiny",
}
HOST_FLAGS = "--coordinator --num-processes --process-id"
INPUT_FLAGS = "--config --acceleration --axes"
COMMAND_FLAGS = {
    "demo": "--workdir",
    "train": f"--config --workdir {HOST_FLAGS}",
    "sample": f"--out --format --num-samples --seed --complex --mask --adapt-steps {INPUT_FLAGS}",
    "evaluate": f"--data --out --features --perceptual --truth --weights-dir --adapt-steps {INPUT_FLAGS} {HOST_FLAGS}",
    "compare": f"--data --out --features --quick --truth --weights-dir {INPUT_FLAGS}",
    "export": "--out --stablehlo --num-samples --shape",
    "import-torch": "--out",
}
SCRIPT_FLAGS = {
    "benchmarks/cfid.py": "--repeats",
    "benchmarks/commands.py": "--only",
    "benchmarks/dual_domain.py": "--batch --blocks --adapt-steps",
    "benchmarks/functions.py": "--only",
    "benchmarks/gaussian.py": "",
    "benchmarks/growth.py": "--jobs --formats --size --slices --files --samples",
    "benchmarks/inpainting.py": "--size --batch --samples --tasks",
    "benchmarks/inpainting_picture.py": "",
    "benchmarks/input_pipeline.py": "",
    "benchmarks/peer.py": "--repeats",
    "benchmarks/scaling.py": "--devices --per-device --set --tflops --bandwidths --hop-microseconds",
    "benchmarks/speed.py": "--size --batch --samples --contenders --tasks",
    "benchmarks/supn_fit.py": "--steps",
    "benchmarks/supn_masks.py": "--patterns --fractions --every",
    "benchmarks/supn_small_case.py": "--slices",
    "benchmarks/supn_solve.py": "--sizes --samples --repeats",
    "benchmarks/unet_tiny.py": "",
    "examples/two_bars.py": "",
    "tests/answers/make.py": "",
    **{f"tests/test_{name}.py": "" for name in ("varnet", "diffusion", "official", "posterior")},
}


def resolve_path(path):
    return pkgutil.resolve_name(f"rcgan_jax{path}")


def find_missing_attributes(owner, names):
    fields = {field.name for field in dataclasses.fields(owner)} if dataclasses.is_dataclass(owner) else set()
    return [name for name in names.split() if not hasattr(owner, name) and name not in fields]


def test_every_root_export_resolves():
    documented = "load get_config train evaluate compare export Sampler conformal metrics physics posterior supn"
    assert set(documented.split()) <= set(rcgan_jax.__all__)
    assert not find_missing_attributes(rcgan_jax, " ".join(rcgan_jax.__all__))


@pytest.mark.parametrize("path", ATTRIBUTES)
def test_documented_attributes_exist(path):
    assert not find_missing_attributes(resolve_path(path), ATTRIBUTES[path])


@pytest.mark.parametrize("path", RESULT_ATTRIBUTES)
def test_result_types_have_their_documented_attributes(path):
    result_type = inspect.signature(resolve_path(path)).return_annotation
    assert not find_missing_attributes(result_type, RESULT_ATTRIBUTES[path])


@pytest.mark.parametrize("path", PARAMETERS)
def test_documented_parameters_keep_their_names_and_positions(path):
    positional, _, keyword = (part.split() for part in PARAMETERS[path].partition("*"))
    parameters = inspect.signature(resolve_path(path)).parameters
    actual = [name for name, parameter in parameters.items() if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    assert actual[: len(positional)] == positional
    assert set(keyword) <= parameters.keys()


def test_the_status_table_has_every_config_and_suffix():
    root = Path(__file__).parents[1]
    names = {path.stem for path in root.glob("configs/*.py") if "def get_config" in path.read_text("utf-8")}
    first_cells = re.findall(r"^\|[^|]*", (root / "docs/configs.md").read_text("utf-8"), re.MULTILINE)
    assert set(re.findall(r"`\+?(\w+)`", "".join(first_cells))) == names | set(variants.OVERLAYS)


def test_named_configs_load_and_define_every_stored_key():
    keys = {key for name in CONFIG_NAMES.split() for key, _ in flatten_config(rcgan_jax.get_config(name).to_dict())}
    assert not {prefix + name for prefix, names in CONFIG_KEYS.items() for name in names.split()} - keys


@pytest.mark.parametrize(("name", "overlay"), [(name, each) for name in OVERLAYS for each in OVERLAYS[name].split()])
def test_each_overlay_changes_its_config(name, overlay):
    assert rcgan_jax.get_config(f"{name}+{overlay}").to_dict() != rcgan_jax.get_config(name).to_dict()


@pytest.mark.parametrize("name", sorted({*PROBLEM_NAMES.split(), *PROBLEMS}))
def test_each_problem_name_resolves(name):
    config = rcgan_jax.get_config("images")
    config.problem = name
    assert issubclass(get_problem_class(config), Problem)


@pytest.mark.parametrize("name", sorted({*METHOD_CONFIGS, *METHODS}))
def test_each_method_name_resolves(name):
    config = rcgan_jax.get_config(METHOD_CONFIGS[name])
    assert config.method == name
    assert (
        "gradient_norm" in build_method(config, views.rss, ["all"], None, DataParallelMesh.from_devices()).scalar_names
    )


@pytest.mark.parametrize("name", sorted({*GENERATOR_SETTINGS, *GENERATORS}))
def test_each_generator_name_resolves(name):
    settings = GENERATOR_SETTINGS[name]
    if isinstance(settings, str):
        settings = rcgan_jax.get_config(settings).generator.to_dict()
    assert isinstance(build_generator(**settings | {"name": name}), nn.Module)


@pytest.mark.parametrize("name", sorted({*CRITIC_NAMES.split(), *CRITICS}))
def test_each_critic_name_resolves(name):
    assert isinstance(build_critic(name, (4,)), nn.Module)


@pytest.mark.parametrize("command", COMMAND_FLAGS)
def test_each_command_lists_its_flags(command, capsys):
    with pytest.raises(SystemExit, match="^0$"):
        run_cli(command, "--help")
    assert set(COMMAND_FLAGS[command].split()) <= set(re.findall(r"^  (--[\w-]+)", capsys.readouterr().out, re.M))


def test_the_version_flag_prints_the_version(capsys):
    with pytest.raises(SystemExit, match="^0$"):
        run_cli("--version")
    assert re.match(r"rcgan-jax \d+\.\d+", capsys.readouterr().out)


@pytest.mark.parametrize("command", ["demo", "train", "sample", "evaluate"])
def test_config_flags_reach_the_config(command, tmp_path, capsys):
    run = ROOT / "tests/format_1/mri"
    arguments = {
        "demo": ("--workdir", tmp_path),
        "train": ("--config", "gaussian", "--workdir", tmp_path),
        "sample": (run, tmp_path, "--out", tmp_path / "samples.h5"),
        "evaluate": (run, "--out", tmp_path / "metrics.json"),
    }
    assert run_cli(command, *arguments[command], "--config.unknown_key=1") == 1
    assert "no key unknown_key" in capsys.readouterr().err


@pytest.mark.parametrize("path", SCRIPT_FLAGS)
def test_each_documented_script_exists_and_declares_its_flags(path):
    """The source is parsed, since some scripts import PyTorch."""
    calls = [node for node in ast.walk(ast.parse((ROOT / path).read_bytes())) if isinstance(node, ast.Call)]
    flags = {ast.literal_eval(call.args[0]) for call in calls if getattr(call.func, "attr", "") == "add_argument"}
    assert set(SCRIPT_FLAGS[path].split()) <= flags
