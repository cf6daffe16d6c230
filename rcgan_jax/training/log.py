"""metrics.jsonl, TensorBoard events and the progress bar. Only the first host writes."""

import hashlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from rcgan_jax.io import runs
from rcgan_jax.runtime import distributed, filesystem
from rcgan_jax.runtime.progress import make_progress_bar

PROGRESS_BAR_LABELS = {"validation/psnr": "PSNR", "validation/gain_db": "gain", "validation/held_out_db": "held out"}
TENSORBOARD_DIRECTORY = "tensorboard"
BACKUP_DIRECTORY = "superseded"


class TrainingLog:
    def __init__(self, run: epath.Path, steps: range) -> None:
        self.run_directory = run
        # A bucket's objects cannot be appended to, so logs are staged locally and `persist_files` uploads them.
        self.staging_directory = tempfile.TemporaryDirectory() if filesystem.is_bucket_path(run) else None
        self.directory = Path(self.staging_directory.name if self.staging_directory else run)
        # SummaryWriter's thread exits on a full disk, and the next write then blocks indefinitely.
        self.event_writer: EventsWriter | None = None
        distributed.run_on_first_host(lambda: self._open_files(steps.start))
        self.progress_bar = make_progress_bar(
            "Training", "step", leave=True, initial=steps.start, total=steps.stop, disable=not self.event_writer
        )

    def _open_files(self, start: int) -> None:
        # Steps after the restored checkpoint will run again.
        history = runs.read_history(self.run_directory)
        records = [record for record in history if start and record["step"] <= start]
        if len(records) < len(history):
            self._copy_to_backup(runs.HISTORY_FILE)
        if not start and (self.run_directory / runs.SAMPLER_FILE).exists():  # no checkpoint could recreate it
            self._copy_to_backup(runs.SAMPLER_FILE)
        filesystem.write_text(self.directory / runs.HISTORY_FILE, "".join(json.dumps(row) + "\n" for row in records))
        self.start_time = time.monotonic() - (records[-1].get("seconds", 0) if records else 0)
        (self.directory / TENSORBOARD_DIRECTORY).mkdir(exist_ok=True)
        self.event_writer = EventsWriter(str(self.directory / TENSORBOARD_DIRECTORY / "events"))
        self._add_event(step=start + 1, session_log={"status": "START"})  # TensorBoard drops those steps too

    def _copy_to_backup(self, name: str) -> None:
        content = (self.run_directory / name).read_bytes()
        backup_name = f"{hashlib.sha256(content).hexdigest()[:8]}.{name}"
        filesystem.write_bytes(self.run_directory / BACKUP_DIRECTORY / backup_name, content)

    def _add_event(self, **fields: Any) -> None:
        assert self.event_writer
        with filesystem.annotate_os_errors(self.directory / TENSORBOARD_DIRECTORY):
            self.event_writer.write_event(Event(wall_time=time.time(), **fields))
            self.event_writer.flush()

    def advance_progress(self) -> None:
        self.progress_bar.update()

    def write_scalars(self, step: int, values: dict[str, Any]) -> None:
        distributed.run_on_first_host(lambda: self._append_record(step, values))

    def _append_record(self, step: int, values: dict[str, Any]) -> None:
        record = {"step": step, "seconds": round(time.monotonic() - self.start_time, 2), **values}
        path = self.directory / runs.HISTORY_FILE
        with filesystem.annotate_os_errors(path), path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        tags = {name: name.replace(" ", "_").replace("–", "-") for name in values}
        scalars = [{"tag": tags[name], "simple_value": float(value)} for name, value in values.items()]
        self._add_event(step=step, summary={"value": scalars})
        if texts := {label: f"{values[name]:.2f} dB" for name, label in PROGRESS_BAR_LABELS.items() if name in values}:
            self.progress_bar.set_postfix(texts, refresh=False)

    def persist_files(self) -> None:
        """Flush the logs to durable storage. Call it before saving a checkpoint."""
        distributed.run_on_first_host(self._sync_files)

    def _sync_files(self) -> None:
        if self.staging_directory:
            for path in (self.directory / runs.HISTORY_FILE, *(self.directory / TENSORBOARD_DIRECTORY).iterdir()):
                filesystem.write_bytes(self.run_directory / path.relative_to(self.directory), path.read_bytes())
        else:
            with (self.directory / runs.HISTORY_FILE).open("ab") as file:
                os.fsync(file.fileno())

    def close(self) -> None:
        self.progress_bar.close()
        if self.event_writer:
            with filesystem.annotate_os_errors(self.directory / TENSORBOARD_DIRECTORY):
                self.event_writer.close()
        if self.staging_directory:
            self.staging_directory.cleanup()
