"""The real image that a prior models, and how a problem's x and y relate to it."""

import math

import jax.numpy as jnp
from flax import struct
from jax import Array

from rcgan_jax.models.multicoil import CoilModel
from rcgan_jax.ops.arrays import convert_to_channels
from rcgan_jax.physics import Operator, coils
from rcgan_jax.supn.likelihood import Likelihood

REFERENCE_ACCELERATION = 3  # where `get_relative_acceleration` is 1


class PriorSpace(struct.PyTreeNode):
    """How a problem's x relates to the real image that the prior models. Here it is x itself."""

    likelihood: Likelihood
    scale: Array  # (batch, 1, 1, 1): the prior's unit, in y's

    def get_relative_acceleration(self) -> Array | float:
        """Return the acceleration divided by `REFERENCE_ACCELERATION`, or 1 if it is undefined."""
        return 1.0

    def map_to_prior(self, x: Array) -> Array:
        """The real image, in the prior's unit."""
        return convert_to_channels(x)

    def map_from_prior(self, image: Array, keys: Array) -> Array:
        """An x whose real image is `image`."""
        return self.likelihood.convert_to_image(image)


class CoilPriorSpace(PriorSpace):
    """The prior models the one coil-combined image, whose maps and unit come from the measurement."""

    coil_model: CoilModel

    @classmethod
    def from_measurement(cls, y: Array, op: Operator, virtual_coils: int) -> "CoilPriorSpace":
        scan = CoilModel.from_measurement(y, op, virtual_coils)
        entry_count = 2 * scan.count_active_coils() * jnp.broadcast_to(scan.sense.mask, y.shape[:3]).sum(axis=(1, 2))
        noise = scan.noise_std.max(axis=(1, 2, 3)) / math.sqrt(2)
        return cls(Likelihood.from_measurement(scan.sense, scan.compressed_y, noise, entry_count), scan.scale, scan)

    def get_relative_acceleration(self) -> Array:
        fraction = self.coil_model.sense.mask.mean(axis=(1, 2)).clip(1e-3)
        return 1 / (REFERENCE_ACCELERATION * fraction[:, None, None, None])

    def map_to_prior(self, x: Array) -> Array:
        combined = coils.sense_combine(x, self.coil_model.sensitivity_maps)[..., None]
        return convert_to_channels(combined) / jnp.where(self.scale > 0, self.scale, 1)

    def map_from_prior(self, image: Array, keys: Array) -> Array:
        # The image already contains the noise component along the maps, so add only the orthogonal component.
        maps, noise = self.coil_model.sensitivity_maps, self.coil_model.sample_receiver_noise(keys)
        combined_noise = coils.sense_combine(noise, maps)[..., None]
        return self.scale * (maps * (self.likelihood.convert_to_image(image) - combined_noise) + noise)


def make_prior_space(y: Array, op: Operator, virtual_coils: int | None, noise: float) -> PriorSpace:
    if virtual_coils:
        return CoilPriorSpace.from_measurement(y, op, virtual_coils)
    return PriorSpace(Likelihood.from_measurement(op, y, noise), jnp.ones((len(y), 1, 1, 1)))
