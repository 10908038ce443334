"""Checkpoints: a folder of files that are each complete, and never changed once written."""

from evojax_core.experiment.storage.files import CheckpointError

__all__ = ["CheckpointError"]
