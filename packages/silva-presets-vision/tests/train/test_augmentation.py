import pytest
import torch
from torch.nn import functional

from silva_presets_vision.train import ImageTask
from silva_presets_vision.train.augmentation import AUGMENTATIONS


@pytest.mark.parametrize(
    ("name", "mirrors", "turns"),
    [(ImageTask.train_options("folder").augment, 1, 1), ("mirror", 2, 1), ("turn", 2, 4)],
)
def test_each_augmentation_makes_exactly_its_own_views(name, mirrors, turns):
    image = torch.rand(2, 8, 8)
    poses = [m.rot90(k, (1, 2)) for m in (image, image.flip(2))[:mirrors] for k in range(turns)]
    padded = functional.pad(torch.stack(poses), (1, 1, 1, 1), mode="replicate")
    views = torch.cat([padded[..., i : i + 8, j : j + 8] for i in range(3) for j in range(3)])
    made = AUGMENTATIONS[name](image.repeat(1000, 1, 1, 1))
    assert torch.equal(made.unique(dim=0), views.unique(dim=0))
