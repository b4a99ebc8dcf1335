import pytest
import torch

from harness.data import Data
from harness.site import Site


@pytest.fixture(scope="session")
def scenes():
    """Two classes at 64 px. The eighth training image is empty."""
    return Data(name="ucas_aod", generated=True, size=64, total=16, split=(0.5, 0.25, 0.25)).load(Site())


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
