"""SILVA networks for molecules."""

from silva_presets_molecular.preset_layer import SILVAMolecularLayer
from silva_presets_molecular.regressor import SILVAMolecularRegressor

__all__ = ["SILVAMolecularLayer", "SILVAMolecularRegressor"]
