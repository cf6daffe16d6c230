"""From a config to its inverse problem."""

from ml_collections import ConfigDict

from rcgan_jax.config import resolve_component
from rcgan_jax.data.problem import Problem
from rcgan_jax.physics import Operator

PROBLEMS = {
    "mri": "mri:MriProblem",
    "simulated_mri": "simulated_mri:SimulatedMri",
    "measured_mri": "measured_mri:MeasuredMri",
    "gaussian": "gaussian:GaussianProblem",
    "inpainting": "inpainting:Inpainting",
    "denoising": "restoration:Denoising",
    "super_resolution": "restoration:SuperResolution",
    "deblurring": "restoration:Deblurring",
    "compressive": "sensing:Compressive",
    "radial_mri": "sensing:RadialMri",
    "ct": "sensing:Tomography",
    "paired": "paired:Paired",
}


def get_problem_class(config: ConfigDict) -> type[Problem]:
    return resolve_component("problem", config.problem, PROBLEMS, __name__, Problem)


def build_problem(config: ConfigDict, operator: Operator | None = None) -> Problem:
    return get_problem_class(config)(config, operator)
