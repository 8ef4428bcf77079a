import pytest
import torch
from torch import nn

from runners.tasks.modules.models import Model
from runners.tasks.modules.weights import weights_of
from runners.tasks.supervised.row_model import RowModel


class Shared(Model):
    name = "shared"
    whole_layer: bool

    def build(self, input_shape, outputs):
        first, second, norm = nn.Linear(4, 4), nn.Linear(4, 4), nn.BatchNorm1d(4)
        second.weight = first.weight
        again = (first, norm) if self.whole_layer else (second,)
        return nn.Sequential(first, norm, nn.Tanh(), *again, nn.Linear(4, outputs))


@pytest.mark.parametrize("whole_layer", [False, True])
def test_shared_weights_get_torchs_gradient_and_are_still_loaded_after_a_pass(whole_layer):
    model, rows = Shared(whole_layer=whole_layer), torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    scorer, plain = RowModel(model, (4,), 0, "cpu"), model.build((4,), 1)
    plain.load_state_dict({name: torch.tensor(array) for name, array in weights_of(scorer.module).items()})
    x, buffers = scorer.state()
    forward = scorer.forward(x, buffers, rows, seed=0)
    gradient = forward.backward(torch.ones(5))
    plain(rows).sum().backward()
    torch.testing.assert_close(gradient, torch.cat([tensor.grad.flatten() for tensor in plain.parameters()]))
    scorer.load(x - gradient, forward.buffers, training=False)
    for tensor in plain.parameters():
        tensor.data -= tensor.grad
    torch.testing.assert_close(
        {name: torch.tensor(array) for name, array in weights_of(scorer.module).items()}, plain.state_dict()
    )
