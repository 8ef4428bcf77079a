"""Linear layers with ReLU between them, differentiated by hand.

On a small model, autograd and `functional_call` take longer than the arithmetic. These are the very operations that
autograd runs, so the bits are the same.
"""

import torch
from torch import Tensor, nn

from algorithms.tasks import Forward

relu_backward = torch.ops.aten.threshold_backward.default


class Perceptron:
    def __init__(self, module: nn.Module) -> None:
        self._shapes = [tuple(layer.weight.shape) for layer in module.children() if isinstance(layer, nn.Linear)]
        self._sizes = [size for outputs, inputs in self._shapes for size in (outputs * inputs, outputs)]
        # Three products for each layer, but none leads back to the inputs. Torch's counter takes a second to load.
        self.flops_per_row = 2.0 * (3 * sum(self._sizes[::2]) - self._sizes[0])

    @staticmethod
    def fits(module: nn.Module) -> bool:
        kinds = [type(layer) for layer in module.children()]
        return (
            type(module) is nn.Sequential
            and kinds == [nn.Flatten, *[nn.Linear, nn.ReLU] * (len(kinds) // 2 - 1), nn.Linear]
            and all(layer.bias is not None for layer in module[1::2].children())
        )

    def forward(self, x: Tensor, inputs: Tensor) -> Forward:
        """Both arguments may have a first axis of nodes."""
        nodes = x.shape[:-1]
        pieces = x.detach().split_with_sizes(self._sizes, -1)
        weights = [piece.view(*nodes, *shape) for piece, shape in zip(pieces[::2], self._shapes, strict=True)]
        layer_inputs: list[Tensor] = []
        rows = inputs.flatten(x.ndim)
        for weight, bias in zip(weights, pieces[1::2], strict=True):
            rows = rows.relu_() if layer_inputs else rows
            layer_inputs.append(rows)
            rows = bias[:, None].baddbmm(rows, weight.mT) if nodes else bias.addmm(rows, weight.mT)

        def backward(at_scores: Tensor) -> Tensor:
            slope, gradients = at_scores.reshape(rows.shape), []
            for layer in reversed(range(len(weights))):
                gradients += [slope.sum(-2), slope.mT.matmul(layer_inputs[layer]).flatten(-2)]
                if layer:
                    slope = relu_backward(slope.matmul(weights[layer]), layer_inputs[layer], 0)
            return torch.cat(gradients[::-1], -1)

        return Forward(rows.squeeze(-1), backward, ())
