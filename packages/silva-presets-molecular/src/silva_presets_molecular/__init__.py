"""SILVA networks for molecules."""

from silva_presets_molecular.bond_local import GatedBondLocal
from silva_presets_molecular.featurizer import MoleculeFeaturizer
from silva_presets_molecular.network import SILVAMolecularNetwork
from silva_presets_molecular.preset_layer import SILVAMolecularLayer
from silva_presets_molecular.regressor import SILVAMolecularRegressor

__all__ = [
    "GatedBondLocal",
    "MoleculeFeaturizer",
    "SILVAMolecularLayer",
    "SILVAMolecularNetwork",
    "SILVAMolecularRegressor",
]
