import pytest
import torch

from runners.tasks.classification import flops


def product():
    return torch.ones(3, 5) @ torch.ones(5, 7)


@pytest.mark.parametrize("private_names", ["there", "gone"])
def test_the_count_does_not_need_torchs_private_names(private_names, monkeypatch):
    if private_names == "gone":
        monkeypatch.setattr(flops, "_count_quickly", lambda work: torch.utils.no_such_module)
    assert flops.count_flops(product) == 2 * 3 * 5 * 7
