"""Asynchronous, atomic Orbax checkpoints of the whole training state."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from etils import epath
from jax import Array

from rcgan_jax.errors import InputError
from rcgan_jax.runtime import distributed, filesystem

logger = logging.getLogger(__name__)

QUARANTINE_DIRECTORY = "damaged_checkpoints"
QUARANTINE_README = "These checkpoints could not be read. The run no longer needs them.\n"


@jax.jit
def _inspect_leaves(leaves: list[Array]) -> tuple[Array, Array]:
    """Return whether all values are finite, and a checksum that does not depend on the sharding.

    Orbax verifies its index, but not the array data: a corrupted byte would load as a wrong weight.
    """
    is_finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in leaves]).all()
    checksums = [leaf.astype(jnp.float32).view(jnp.uint32).sum(dtype=jnp.uint32) for leaf in leaves]
    return is_finite, jnp.stack(checksums).sum()


def _describe_error(error: Exception) -> str:
    """Extract the operating system's message from a long TensorStore error."""
    text = str(error)
    os_error = re.search(r"os_error_code='(\d+)'", text)
    return os.strerror(int(os_error[1])) if os_error else text.partition("\n")[0][:200] or type(error).__name__


def list_checkpoint_steps(directory: epath.Path) -> list[int]:
    return sorted(int(name) for name in filesystem.list_names(directory) if name.isdecimal())


class CheckpointStore:
    def __init__(self, directory: epath.Path, max_to_keep: int | None) -> None:
        self.directory = filesystem.resolve_path(directory)  # Orbax requires absolute paths
        # In a bucket Orbax would delete a step without a commit marker, which may be a damaged checkpoint.
        distributed.run_on_first_host(lambda: self._quarantine_checkpoints(self._list_unfinalised_steps()))
        options = ocp.CheckpointManagerOptions(max_to_keep=max_to_keep, cleanup_tmp_directories=True)
        # Without a handler Orbax would infer the layout from the newest checkpoint, which may be the damaged one.
        handler = ocp.StandardCheckpointHandler()
        self.manager = ocp.CheckpointManager(self.directory, options=options, item_handlers=handler)

    def _list_unfinalised_steps(self) -> list[int]:
        steps = list_checkpoint_steps(self.directory)
        return [step for step in steps if not ocp.utils.is_checkpoint_finalized(self.directory / str(step))]

    @contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore raise many exception types
            raise InputError(
                f"{self.directory}: a checkpoint could not be written ({_describe_error(error)}). "
                "Earlier ones are intact, and the same command resumes"
            ) from error

    def save_state(self, step: int, state: Any) -> None:
        # Stored as a list of arrays, so that a checkpoint does not depend on how a library names its state's fields.
        leaves = jax.tree.leaves(state)
        is_finite, checksum = _inspect_leaves(leaves)
        if not is_finite:
            raise make_divergence_error(step)
        with self._wrap_write_errors():
            metadata = {"checksum": int(checksum)}
            self.manager.save(step, args=ocp.args.StandardSave(leaves), force=True, custom_metadata=metadata)

    def check_for_errors(self) -> None:
        """Raise if a save has failed in the background."""
        with self._wrap_write_errors():
            self.manager.check_for_errors()

    def close(self) -> None:
        with self._wrap_write_errors():
            self.manager.close()  # waits for a save in progress

    def restore_latest(self, template: Any) -> tuple[int, Any] | None:
        """Return the newest readable (step, state), sharded as `template`, a pytree of ShapeDtypeStructs."""
        shapes, structure = jax.tree.flatten(template)
        damaged_steps: list[int] = []
        for step in sorted(self.manager.all_steps(), reverse=True):
            try:
                leaves = self._read_leaves(step, shapes)
            except InputError as error:
                logger.warning("The checkpoint of step %d cannot be read (%s).", step, error)
                damaged_steps.append(step)
                continue
            if damaged_steps:
                distributed.run_on_first_host(lambda: self._quarantine_checkpoints(damaged_steps))
                self.manager.reload()
            logger.info("Resuming from step %d.", step)
            return step, jax.tree.unflatten(structure, leaves)
        if damaged_steps:
            raise InputError(f"{self.directory}: no checkpoint can be read")
        return None

    def _read_leaves(self, step: int, shapes: list[Any]) -> list[Array]:
        def read_checkpoint() -> tuple[list[Array], int | None]:
            try:
                leaves = self.manager.restore(step, args=ocp.args.StandardRestore(shapes))
                return leaves, (self.manager.metadata(step).custom_metadata or {}).get("checksum")
            except Exception as error:
                raise InputError(_describe_error(error)) from error

        leaves, checksum = distributed.run_on_every_host(read_checkpoint)
        if checksum not in (None, int(_inspect_leaves(leaves)[1])):
            raise InputError("its checksum is wrong")
        return leaves

    def _quarantine_checkpoints(self, steps: list[int]) -> None:
        """Move the checkpoints of `steps` away, since training will write those steps again."""
        quarantine = self.directory.parent / QUARANTINE_DIRECTORY
        for step in steps:
            filesystem.write_text(quarantine / "README.txt", QUARANTINE_README)  # a bucket has no empty directories
            copy_count = sum(name.startswith(f"{step}.") for name in filesystem.list_names(quarantine))
            new_path = (self.directory / str(step)).rename(quarantine / f"{step}.{copy_count}")
            logger.warning("The checkpoint of step %d is unfinished or damaged, and is kept as %s.", step, new_path)


def make_divergence_error(step: int) -> InputError:
    return InputError(
        f"the loss or a weight is not finite by step {step}; earlier checkpoints are intact. "
        "Try a lower optimizer.learning_rate"
    )
