"""The models on offer, and how each is trained unless the user says otherwise."""

from silva_presets_molecular.featurizer import MoleculeFeaturizer
from silva_presets_molecular.network import SILVAMolecularNetwork
from silva_presets_molecular.regressor import SILVAMolecularRegressor
from silva_train import Architecture, Objective, Recipe, TrainingConfig

MODELS = {
    "gated": Architecture(SILVAMolecularNetwork),
    "paper": Architecture(SILVAMolecularRegressor),
}
_SAMPLES_SEEN = 1_200_000
_PAPER = TrainingConfig(epochs=100, patience=15, batch_size=128, lr=1e-3, schedule="plateau")


def recipe_for(
    model: str | None, featurizer: MoleculeFeaturizer, objective: Objective, samples: int
) -> Recipe:
    """The defaults for this many training molecules."""
    sizes = {
        "atom_feature_dim": featurizer.atom_dim,
        "bond_feature_dim": featurizer.bond_dim,
        "out_dim": objective.out_dim,
    }
    if model == "paper":
        return Recipe(model=model, sizes=sizes, options={"hidden_dim": 64}, training=_PAPER)
    is_binary = all(len(target.classes) == 2 for target in objective.targets)
    training = TrainingConfig(
        epochs=min(60, max(20, _SAMPLES_SEEN // samples)),
        # The best epochs come as the rate nears zero, so stopping early would miss them.
        patience=None,
        # Actives are often rare, and accuracy would then favour a model that finds none.
        monitor="loss" if is_binary else "auto",
        batch_size=min(64, max(16, samples // 12)),
        lr=2e-3,
        optimizer="adamw",
        weight_decay=0.1,
        schedule="cosine",
        warmup_epochs=2,
    )
    options = {"hidden_dim": 128, "num_layers": 2, "contraction": 0.9, "dropout": 0.15}
    return Recipe(model="gated", sizes=sizes, options=options, training=training)
