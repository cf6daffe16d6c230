"""Random objects: the magnitudes of their water and fat, and their phase.

Positions are complex numbers, column + 1j·row, in units of the object's radius. No subject, organ or contrast is
modelled faithfully: the aim is a distribution that is wide enough to contain real ones.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rcgan_jax.physics.simulator.random_source import RandomSource

# The probability of each interior. "slice" is the source image as it is, if its background is dark.
KIND_PROBABILITIES = {"slice": 0.27, "crop": 0.23, "brain": 0.2, "organs": 0.15, "phantom": 0.15}
ORGAN_COUNT, INSERT_COUNT = 5, 14


class Anatomy(NamedTuple):
    water: Array  # (H, W), complex
    fat: Array


def _compute_step(x: Array) -> Array:
    """A unit step at zero, one unit wide."""
    return jnp.clip(x + 0.5, 0, 1)


def _blend_images(weight: Array, foreground: Array, background: Array) -> Array:
    return background + weight * (foreground - background)


def _resample_source(rng: RandomSource, source: Array, position: Array, is_slice: Array) -> Array:
    """The `source` image (n, n), entire or as a random crop, in a random contrast."""
    # A crop has 0.5 to 1.5 source pixels per pixel of the oversampled grid, so large scans get fine detail too.
    pixel_size = jnp.abs(position[0, -1] - position[0, 0]) / position.shape[1] * len(source) / 2
    zoom = jnp.where(is_slice, 1.0, rng.draw_log_uniform(0.45, 1.3) / pixel_size)
    index = (zoom * position + ~is_slice * 0.35 * rng.draw_complex_normal() + 1 + 1j) * len(source) / 2
    image = jax.scipy.ndimage.map_coordinates(source, [index.imag, index.real], 1, mode="mirror")
    image *= ~is_slice | (jnp.maximum(abs(position.real), abs(position.imag)) < 1)

    # A piecewise-linear intensity map that keeps the background at zero.
    knots = np.array([0.04, 0.15, 0.3, 0.45, 0.65, 1.0])
    values = jnp.concatenate([jnp.zeros(1), rng.draw_uniform(0.05, 1, (5,)) ** 1.3])
    ramps = ((image[..., None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    remapped = jnp.sum(ramps * jnp.diff(values / values.max()), axis=-1)
    return jnp.where(rng.draw_bernoulli(0.5), remapped, image.clip(0) ** rng.draw_log_uniform(0.55, 1.6))


def _simulate_brain(rng: RandomSource, position: Array, radius: Array) -> Array:
    """Folded grey matter around white matter, with ventricles and a midline fissure."""
    shape = position.shape
    white, fluid = rng.draw_uniform(0.3, 1.0), rng.draw_uniform(0.0, 1.4)
    grey = white * jnp.exp(rng.draw_uniform(-0.5, 0.5))
    angle = rng.draw_uniform(0.1, 1.2)
    folds = jnp.cos(angle) * rng.draw_field(22, shape) + jnp.sin(angle) * rng.draw_field(44, shape)
    # The distance to the nearest sulcus, which are the zero crossings of `folds` near the surface.
    distance = abs(folds) + (rng.draw_uniform(0.55, 0.8) - radius).clip(0) * rng.draw_uniform(1.5, 6)
    midline = abs(position.real) * 14 + (0.35 - abs(position.imag)).clip(0) * 8
    distance = jnp.minimum(jnp.minimum(distance, midline), (0.95 - radius) * 9)
    image = _blend_images(_compute_step((rng.draw_uniform(0.35, 0.8) - distance) * rng.draw_uniform(2, 8)), grey, white)
    sulcus_width = rng.draw_uniform(-0.05, 0.16) + 0.06 * rng.draw_field(14, shape)
    image = _blend_images(_compute_step((sulcus_width - distance) * 8), fluid, image)
    mirrored = jax.lax.complex(abs(position.real), position.imag)
    for intensity, size in ((grey, 0.2), (fluid, 0.14)):
        offset = mirrored - 0.12 - 0.1 * rng.draw_complex_normal() - rng.draw_uniform(0, 1.2) * position.imag**2
        ellipse = jnp.hypot(offset.real / size, offset.imag / (2.5 * size)) * rng.draw_log_uniform(0.8, 3)
        image = _blend_images(_compute_step((1 - ellipse + 0.12 * folds) * 5), intensity, image)
    return image


def _simulate_organs(rng: RandomSource, shape: tuple[int, ...]) -> Array:
    """Irregular regions, each with its own intensity and texture, divided by thin septa and crossed by vessels."""
    per_organ = (ORGAN_COUNT, 1, 1)
    scores = rng.draw_field(8, (ORGAN_COUNT, *shape))
    scores += rng.draw_log_uniform(0.05, 0.6) * rng.draw_field(26, (ORGAN_COUNT, *shape))
    weights = jax.nn.softmax(scores * rng.draw_log_uniform(8, 60), axis=0)
    ridges = rng.draw_field(36, shape)
    texture = rng.draw_field(100, shape) + 4 * jnp.exp(-((ridges * rng.draw_uniform(3, 10)) ** 2))
    contrast = rng.draw_normal(*per_organ) * rng.draw_log_uniform(0.01, 0.2, per_organ)
    image = jnp.sum(weights * rng.draw_uniform(0, 1, per_organ) ** 1.5 * jnp.exp(contrast * texture), axis=0)
    septa = (3 * (1 - weights.max(axis=0))).clip(0, 1) * rng.draw_uniform(-0.5, 1.5).clip(0, 1)
    image = _blend_images(septa, rng.draw_uniform(-0.7, 1.2).clip(0), image)
    vessels = _compute_step((rng.draw_field(70, shape) - rng.draw_uniform(2.1, 3.8)) * 3)
    return _blend_images(vessels, rng.draw_uniform(-0.5, 1.6).clip(0), image)


def _simulate_phantom(rng: RandomSource, position: Array) -> Array:
    """A uniform fill with up to INSERT_COUNT ellipses and rectangles, some with walls and some repeated on a grid."""

    def add_insert(image: Array, insert: tuple[Array, Array]) -> tuple[Array, None]:
        is_present, (row, column, height, width, angle, is_round, intensity, wall, period) = insert
        offset = (position - 1.3 * jax.lax.complex(column - 0.5, row - 0.5)) * jnp.exp(3j * (angle - 0.8).clip(0))
        half_width = 0.015 * 25**width
        half_height = jnp.where(height < 0.4, half_width, 0.015 * 60**height / 1.5)
        spacing = jnp.where(period < 0.12, (2.5 + 30 * period) * jnp.maximum(half_width, half_height), 100)
        a, b = (abs(x - spacing * jnp.round(x / spacing).clip(-2, 2)) for x in (offset.real, offset.imag))
        distance = jnp.where(
            is_round < 0.5,
            (jnp.hypot(a / half_width, b / half_height) - 1) * jnp.minimum(half_width, half_height),
            jnp.maximum(a - half_width, b - half_height),
        )
        wall_thickness = (0.1 * wall - 0.05).clip(0)
        image *= 1 - is_present * (wall_thickness > 0) * _compute_step((wall_thickness - distance) * 120)
        return _blend_images(is_present * _compute_step(-distance * 120), (1.6 * intensity - 0.5).clip(0), image), None

    is_present = jnp.arange(INSERT_COUNT) < rng.draw_uniform(-3, INSERT_COUNT)
    fill = jnp.full(position.shape, rng.draw_uniform(0.15, 1.0))
    return jax.lax.scan(add_insert, fill, (is_present, rng.draw_uniform(shape=(INSERT_COUNT, 9))))[0]


def _add_outer_layers(rng: RandomSource, interior: Array, depth: Array, has_layers: Array) -> tuple[Array, Array]:
    """Skin, fat, bone and marrow at the given `depth` below the surface. Return the water and the fat."""
    shape = interior.shape
    has_bone = rng.draw_bernoulli(0.7)
    thicknesses = rng.draw_log_uniform(0.4, 2.2, (5,)) * np.array([0.015, 0.04, 0.025, 0.025, 0.025])
    thicknesses *= has_layers * jnp.where(has_bone, 1.0, np.array([1, 2, 0.3, 0, 0]))
    thicknesses = thicknesses[:, None, None] * jnp.exp(rng.draw_uniform(0.05, 0.3) * rng.draw_field(9, (5, *shape)))
    sharpness = rng.draw_log_uniform(35, 200)
    below = _compute_step((depth - jnp.cumsum(jnp.pad(thicknesses, ((1, 0), (0, 0), (0, 0))), axis=0)) * sharpness)
    skin, subcutaneous, outer_bone, marrow, inner_bone = below[:-1] - below[1:]
    texture = jnp.exp(rng.draw_uniform(0.03, 0.4) * rng.draw_field(56, shape))
    fat = rng.draw_log_uniform(0.2, 1.8) * texture * (subcutaneous + rng.draw_uniform(-0.3, 0.8).clip(0) * marrow)
    water = rng.draw_uniform(0, 0.8) * skin + rng.draw_uniform(0, 0.12) * (outer_bone + marrow + inner_bone)
    return water * texture + below[-1] * interior, fat


def _simulate_phase(rng: RandomSource, position: Array, magnitude: Array, is_phantom: Array) -> Array:
    """The factor exp(i·phase), with a magnitude below 1 where a steep field dephases the slice."""
    shape = position.shape
    linear = rng.draw_log_uniform(0.2, 5) * (rng.draw_complex_normal() * position).real
    phase = rng.draw_log_uniform(0.1, 1.5) * rng.draw_field(5, shape)
    phase += rng.draw_log_uniform(0.01, 0.6) * rng.draw_field(16, shape) * jnp.where(is_phantom, 0.2, 1)
    phase += rng.draw_log_uniform(0.003, 0.25) * rng.draw_field(56, shape) * ~is_phantom
    phase += rng.draw_log_uniform(0.02, 1.2) * rng.draw_normal() * magnitude.clip(0, 1.5)

    # Off-resonance in gradient echoes: the shim's error, and the fields of air cavities near the surface.
    centres = rng.draw_uniform(0.55, 1.1, (3, 1, 1)) * jnp.exp(1j * rng.draw_uniform(0, 2 * np.pi, (3, 1, 1)))
    radii = rng.draw_log_uniform(0.07, 0.8, (3, 1, 1))
    cavities = 6 * radii * rng.draw_normal(3, 1, 1) * (1 + (abs(position - centres) / radii) ** 2) ** -1.5
    cavity_field = jnp.sum(cavities * rng.draw_bernoulli(0.55, (3, 1, 1)), axis=0)
    shim = 0.7 * rng.draw_field(5, shape) + rng.draw_normal() * position.real**2 + rng.draw_normal() * position.imag**2
    echo_time = rng.draw_bernoulli(0.5) * rng.draw_log_uniform(1.0, 10.0)
    phase += echo_time * (shim + cavity_field)
    dephasing = (rng.draw_uniform(-0.08, 0.12).clip(0) * echo_time * cavity_field) ** 2

    is_smooth = rng.draw_bernoulli(0.12)  # as in spin echoes, and in scans that were simulated from magnitudes
    phase = jnp.where(is_smooth, rng.draw_log_uniform(0.01, 0.3), 1) * phase + linear + rng.draw_uniform(0, 2 * np.pi)
    return jnp.exp(1j * phase) / (1 + dephasing)


def simulate_anatomy(rng: RandomSource, source: Array, position: Array) -> Anatomy:
    """A random object at `position` (H, W). Half of all objects show the `source` image (n, n), of peak 1."""
    shape = position.shape
    kind = jnp.sum(rng.draw_uniform() > np.cumsum(list(KIND_PROBABILITIES.values()))[:-1])
    border = jnp.concatenate([source[0], source[-1], source[:, 0], source[:, -1]])
    is_slice, is_brain, is_organs, is_phantom = (kind == 0) & (border.mean() < 0.06), kind == 2, kind == 3, kind == 4

    warp = jax.lax.complex(*rng.draw_field(7, (2, *shape))) * rng.draw_uniform(0, 0.05)
    warp += jax.lax.complex(*rng.draw_field(28, (2, *shape))) * rng.draw_uniform(0, 0.012)
    upright = position + warp * ~is_phantom
    angle = np.pi / 2 * jnp.floor(rng.draw_uniform(0, 4)) + rng.draw_normal() * rng.draw_log_uniform(0.01, 1.0)
    rotated = jnp.where(rng.draw_bernoulli(0.5), upright, upright.conj()) * jnp.exp(1j * angle)

    # The outline is a superellipse. A limb crosses the field of view along the readout.
    exponent = jnp.where(is_brain | rng.draw_bernoulli(0.6), 2.0, rng.draw_log_uniform(2, 10))
    outline = jnp.where(is_brain | is_phantom, rotated, upright)
    row_scale = jnp.where(rng.draw_bernoulli(0.3) & ~is_brain & ~is_phantom, 0.4, 1.0)
    radius = (abs(outline.imag * row_scale) ** exponent + abs(outline.real) ** exponent) ** (1 / exponent)
    radius = radius / 0.93 + rng.draw_uniform(0, 0.07) * rng.draw_field(6, shape) * ~is_phantom
    air_gap = outline.real + 1 - rng.draw_uniform(-0.3, 0.3)  # at the top of a partly filled phantom
    depth = jnp.where(is_phantom, jnp.minimum(1 - radius, air_gap), 1 - radius)

    image = jnp.select(
        [is_brain, is_organs, is_phantom],
        [_simulate_brain(rng, rotated, radius / 0.87), _simulate_organs(rng, shape), _simulate_phantom(rng, rotated)],
        _resample_source(rng, source, rotated, is_slice),
    )
    water, fat = _add_outer_layers(rng, image, depth, is_brain | (rng.draw_bernoulli(0.55) & ~is_phantom))
    # In a slice of the source, the periphery stands for fat.
    periphery = _compute_step((abs(rotated) - rng.draw_uniform(0.6, 1.6)) * 6)
    water, fat = jnp.where(is_slice, image * (1 - periphery), water), jnp.where(is_slice, image * periphery, fat)

    texture = rng.draw_field(48, shape) + rng.draw_field(150, shape) * rng.draw_uniform(0, 1.5)
    gain = jnp.exp(rng.draw_log_uniform(0.003, 0.1) * ~is_phantom * texture)
    gain *= jnp.exp(rng.draw_uniform(0, 0.3) * rng.draw_field(4, shape) + 0.3 * rng.draw_normal() * depth.clip(0))
    water += 0.01 * (radius < 0.5)  # so that no object is empty
    factor = gain * _simulate_phase(rng, position, water + fat, is_phantom)
    fat_phase = rng.draw_bernoulli(0.6) * rng.draw_uniform(-np.pi, np.pi)
    return Anatomy(water * factor, fat * factor * jnp.exp(1j * fat_phase))
