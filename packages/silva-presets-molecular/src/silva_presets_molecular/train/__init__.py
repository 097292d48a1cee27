"""The ``molecules`` task of the ``silva`` command."""

from silva_presets_molecular.train.task import MoleculeTask

__all__ = ["MoleculeTask"]
