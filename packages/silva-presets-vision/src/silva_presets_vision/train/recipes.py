"""The models on offer, and the settings with which each is trained."""

from typing import Any

from silva_presets_vision import (
    SILVAConvVisionClassifier,
    SILVAFeatureMapClassifier,
    SILVAImageCortexClassifier,
    SILVAVisionVectorClassifier,
)
from silva_presets_vision.train.baseline import PlainClassifier
from silva_train import Architecture, Recipe, TrainingConfig, TrainingData

_DEFAULT = "feature-map"
MODELS = {
    _DEFAULT: Architecture(SILVAFeatureMapClassifier),
    "vector": Architecture(SILVAVisionVectorClassifier),
    "conv": Architecture(SILVAConvVisionClassifier),
    "cortex": Architecture(SILVAImageCortexClassifier),
    "plain": Architecture(PlainClassifier),
}
# A contraction needs no Krylov solver, and a classifier no more digits than these.
_EQUILIBRIUM = {
    "backward_mode": "implicit",
    "stop_mode": "relative",
    "tol": 3e-4,
    "backward_solver": "picard",
    "backward_tol": 5e-4,
}
_PAPER_TRAINING = TrainingConfig(
    epochs=30, patience=5, lr=2e-3, batch_size=128, schedule="plateau", decay_epochs=2
)
_IMAGES_SEEN = 120_000
_FEW_IMAGES = 1000
_FEW_VALIDATION_IMAGES = 200


def choose_recipe(data: TrainingData, model: str | None) -> Recipe:
    """The defaults of a model for this data."""
    channels, size = data.description["channels"], data.description["image_size"]
    sizes: dict[str, Any] = {"num_classes": data.objective.out_dim}
    if model == "vector":
        sizes["in_dim"] = channels * size**2
        return Recipe(
            model=model, sizes=sizes, options={"hidden_dim": 64}, training=_PAPER_TRAINING
        )
    sizes |= {"in_channels": channels, "image_size": size}
    if model == "plain":
        return Recipe(model=model, sizes=sizes, training=_training(data))
    if model not in (None, _DEFAULT):
        return Recipe(model=model, sizes=sizes, training=_PAPER_TRAINING)
    return Recipe(model=_DEFAULT, sizes=sizes, options=_EQUILIBRIUM, training=_training(data))


def _training(data: TrainingData) -> TrainingConfig:
    epochs = min(max(round(_IMAGES_SEEN / len(data.train)), 10), 100)
    return TrainingConfig(
        epochs=epochs,
        patience=None,
        # A few images' accuracy is too coarse to choose an epoch by.
        monitor="loss" if len(data.val) < _FEW_VALIDATION_IMAGES else "accuracy",
        batch_size=32 if len(data.train) < _FEW_IMAGES else 64,
        lr=5e-3,
        optimizer="adamw",
        weight_decay=0.5,
        schedule="cosine",
        warmup_epochs=epochs / 20,
        label_smoothing=0.1,
    )
