from dataclasses import replace

import pytest

from .presets import MODELS


@pytest.fixture
def preset(request, name):
    """The preset that the test's `name` parameter names, on the chosen device."""
    return replace(MODELS[name], device=request.config.getoption("--device"))
