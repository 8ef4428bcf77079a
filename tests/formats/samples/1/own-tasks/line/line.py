import torch

import gossiplab


class Line(gossiplab.TorchTask):
    slope: float = 2.0

    def build_model(self):
        model = torch.nn.Linear(1, 1)
        torch.nn.init.zeros_(model.weight)
        torch.nn.init.zeros_(model.bias)
        return model

    def train_set(self):
        x = torch.linspace(-1, 1, 30)[:, None]
        return x, self.slope * x + 1

    def test_set(self):
        return self.train_set()

    def loss(self, model, batch):
        return torch.nn.functional.mse_loss(model(batch[0]), batch[1])
