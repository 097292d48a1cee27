import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def draw():
    """Write noisy pictures, no two alike, of a bar that lies flat or stands upright."""
    generator = np.random.default_rng(0)

    def write(folder, count, upright=False, size=(12, 12), suffix=".png", mode="L"):
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = generator.integers(0, 60, (12, 12, 3), dtype=np.uint8)
            (pixels.swapaxes(0, 1) if upright else pixels)[generator.integers(2, 8) :][:3] = 230
            image = Image.fromarray(pixels).resize(size).convert(mode)
            image.save(folder / f"{number:02}{suffix}")

    return write
