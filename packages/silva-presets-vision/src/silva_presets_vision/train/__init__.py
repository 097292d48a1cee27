"""The task behind ``silva train images``."""

from silva_presets_vision.train.task import ImageTask

__all__ = ["ImageTask"]
