"""The batch of examples that a problem passes to a method."""

from typing import Any

from flax import struct
from jax import Array
from jax.typing import ArrayLike

from rcgan_jax.ops.spatial import get_centre_slices
from rcgan_jax.physics import Operator


class Batch(struct.PyTreeNode):
    """Examples stacked on a leading axis of every array, the operator's too. Without that axis, one example."""

    x: Any  # the truth, scaled so that its image peaks near 1; None where only y is known
    op: Operator
    y: Array | None = None  # needed only where it is not op.apply(x)
    group: ArrayLike = 0  # each group, such as a range of accelerations, is calibrated by itself
    target_size: tuple[int, ...] | None = struct.field(pytree_node=False, default=None)  # the centre that is scored
    noise: Array | None = None  # added to the measurement
    is_padded: bool = struct.field(pytree_node=False, default=False)  # the target is x's top left, not its centre
    peak: ArrayLike | None = None  # of a test scan, in its file's units: x and y were divided by it

    def compute_measurement(self) -> Array:
        y = self.op.apply(self.x) if self.y is None else self.y
        return y if self.noise is None else y + self.op.restrict(self.noise)

    def drop_ground_truth(self) -> "Batch":
        return self.replace(x=None, y=self.compute_measurement(), noise=None)

    def get_scored_region(self, size: tuple[int, ...]) -> tuple[slice, ...]:
        """Return the row and column slices that are scored in an image of shape `size`."""
        if not self.target_size:
            return ()
        return tuple(map(slice, self.target_size)) if self.is_padded else get_centre_slices(size, self.target_size)
