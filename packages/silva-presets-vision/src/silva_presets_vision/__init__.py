"""SILVA networks for images."""

from silva_presets_vision.conv_classifier import SILVAConvVisionClassifier
from silva_presets_vision.cortex_classifier import SILVAImageCortexClassifier
from silva_presets_vision.cortex_layer import SILVACortexLayer
from silva_presets_vision.cortex_network import SILVACortexNetwork, SILVACortexOutput
from silva_presets_vision.feature_map_classifier import SILVAFeatureMapClassifier
from silva_presets_vision.feature_maps import ConvolutionLocal, SpatialMeanGlobal
from silva_presets_vision.stem import SILVAConvStem
from silva_presets_vision.vector_classifier import SILVAVisionVectorClassifier
from silva_presets_vision.vector_layer import SILVAVisionVectorLayer

__all__ = [
    "ConvolutionLocal",
    "SILVAConvStem",
    "SILVAConvVisionClassifier",
    "SILVACortexLayer",
    "SILVACortexNetwork",
    "SILVACortexOutput",
    "SILVAFeatureMapClassifier",
    "SILVAImageCortexClassifier",
    "SILVAVisionVectorClassifier",
    "SILVAVisionVectorLayer",
    "SpatialMeanGlobal",
]
