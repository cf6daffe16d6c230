import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import compute_relative_error

import rcgan_jax
from rcgan_jax.models import build_critic, build_generator, layers
from rcgan_jax.models.unet import Upsample
from rcgan_jax.physics import MulticoilMRI

KEY = jax.random.key(0)


def count_parameters(module, *arguments):
    return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(module.init, KEY, *arguments)))


def test_parameter_counts_match_the_paper():
    config = rcgan_jax.get_config("mri_paper")
    y = jax.ShapeDtypeStruct((1, 384, 384, 8), jnp.complex64)
    generator_count = count_parameters(build_generator(**config.generator), y, MulticoilMRI(np.ones(384)), KEY[None])
    critic_count = count_parameters(
        build_critic(config.critic.name, config.critic.widths), jax.ShapeDtypeStruct((1, 384, 384, 32), jnp.float32)
    )
    # Biases that a normalisation cancels are omitted: one per output channel of these layers.
    down_widths, up_widths = np.array([128, 256, 512, 1024]), np.array([512, 256, 128, 128])
    omitted_bias_count = down_widths[1:].sum() + 2 * down_widths.sum() + 1024 + down_widths.sum() + 3 * up_widths.sum()
    assert generator_count + omitted_bias_count == 86_734_445
    assert critic_count + sum(config.critic.widths[1:]) == 6_314_977


@pytest.mark.usefixtures("float32_precision")
def test_upsample_is_a_transposed_convolution():
    x = jax.random.normal(KEY, (2, 3, 5, 4))
    variables = Upsample().init(KEY, x)
    kernel = np.asarray(variables["params"]["kernel"])
    scattered = np.zeros((2, 7, 11, 4))
    for i, j in np.ndindex(3, 5):
        scattered[:, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += np.einsum("bc,pqcd->bpqd", x[:, i, j], kernel)
    assert compute_relative_error(Upsample().apply(variables, x), scattered[:, 1:, 1:]) < 1e-5


def test_cpu_convolution_matches_the_first_and_second_derivatives_of_flax():
    x = jax.random.normal(KEY, (2, 5, 6, 4))
    variables = layers.Conv3(3).init(KEY, x)

    def compute_kernel_gradient(module):
        def compute_penalty(variables):
            return jnp.sum(jax.grad(lambda x: jnp.sum(jnp.sin(module.apply(variables, x))))(x) ** 2)

        return jax.jit(jax.grad(compute_penalty))(variables)["params"]["kernel"]

    assert (
        compute_relative_error(compute_kernel_gradient(layers.Conv3(3)), compute_kernel_gradient(nn.Conv(3, (3, 3))))
        < 1e-5
    )


@pytest.mark.parametrize("size", [8, 33])
def test_paper_critic_has_a_finite_penalty_gradient_on_small_images(size):
    critic, x = build_critic("paper", (2,) * 7), jax.random.normal(KEY, (1, size, size, 2))

    @jax.jit
    def compute_gradient(variables):
        return jax.grad(lambda v: jnp.linalg.norm(jax.grad(lambda x: critic.apply(v, x).sum())(x)))(variables)

    kernel = compute_gradient(jax.jit(critic.init)(jax.random.key(0, impl="rbg"), x))["params"]["Conv3_0"]["kernel"]
    assert np.isfinite(kernel).all() and kernel.any()
