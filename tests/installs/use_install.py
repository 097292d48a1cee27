"""Train a tiny model with each package that is installed, and print a JSON report."""

import json
import subprocess
import sysconfig
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import torch

import silva_operators

NODES = torch.arange(12)
RING = torch.stack([NODES, NODES.roll(1)])


def fit(model, *arguments, **keywords):
    """The loss before and after a few steps towards a random target."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    target = torch.randn_like(model(*arguments, **keywords))
    losses = []
    for _ in range(60):
        loss = (model(*arguments, **keywords) - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[0], losses[-1]


def fit_layer():
    return fit(silva_operators.SILVALayer(16, 8, local="gat"), torch.randn(12, 16), RING)


def fit_graph():
    from silva_presets_graph import SILVAGraphPresetNetwork

    return fit(SILVAGraphPresetNetwork(16, 8, 2, max_iter=3), torch.randn(12, 16), RING)


def fit_vision():
    from silva_presets_vision import SILVAVisionVectorClassifier

    return fit(SILVAVisionVectorClassifier(16, 8, 2, max_iter=3), torch.randn(6, 1, 4, 4))


def fit_molecular():
    from silva_presets_molecular import SILVAMolecularRegressor

    model = SILVAMolecularRegressor(8, max_iter=3, dropout=0.0)
    pairs = torch.stack([NODES, NODES ^ 1])
    return fit(model, x=NODES, edge_index=pairs, edge_attr=NODES // 6, batch=NODES // 2)


def graph_data(folder):
    return ["--dataset", "CLUSTER", "--graph-count", "12", "--hidden-dim", "8"]


def image_data(folder):
    from torchvision.io import write_png

    for number in range(20):
        picture = folder / "images" / ("dark", "light")[number % 2] / f"{number}.png"
        picture.parent.mkdir(parents=True, exist_ok=True)
        pixels = torch.randint(128, (3, 8, 8)) + 128 * (number % 2)
        write_png(pixels.to(torch.uint8), str(picture))
    return [folder / "images"]


def molecule_data(folder):
    rows = [f"{'C' * length}O,{length / 2}" for length in range(1, 21)]
    (folder / "alcohols.csv").write_text("\n".join(["smiles,y", *rows]))
    return [folder / "alcohols.csv", "--target", "y", "--hidden-dim", "8"]


def train_by_command(task):
    """The metrics that one epoch of the installed ``silva train`` leaves behind."""
    silva = Path(sysconfig.get_path("scripts"), "silva")
    with tempfile.TemporaryDirectory() as name:
        run = Path(name, "run")
        data = TASKS[task](Path(name))
        subprocess.run([silva, "train", task, *data, "--epochs", "1", "--out", run], check=True)
        return json.loads((run / "metrics.json").read_text())


TASKS = {"graph": graph_data, "images": image_data, "molecules": molecule_data}
FITS = {
    "silva-operators": fit_layer,
    "silva-presets-graph": fit_graph,
    "silva-presets-vision": fit_vision,
    "silva-presets-molecular": fit_molecular,
}

if __name__ == "__main__":
    versions = {d.name: d.version for d in metadata.distributions() if d.name.startswith("silva")}
    tasks = metadata.entry_points(group="silva.tasks").names if "silva-train" in versions else ()
    losses = {}
    for name in sorted(FITS.keys() & versions.keys()):
        torch.manual_seed(0)
        losses[name] = FITS[name]()
    report = {
        "versions": versions,
        "backend": silva_operators.backend(),
        "has_torchvision": find_spec("torchvision") is not None,
        "losses": losses,
        "metrics": {task: train_by_command(task) for task in TASKS if task in tasks},
    }
    print(json.dumps(report))
