"""Rows kept on a device, and turned into a model's input a batch at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runners.tasks.supervised.preprocessing import Preprocessing

VALUES_A_BATCH = 2**20
CPU = torch.device("cpu")


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    # Without non_blocking, torch would wait for all work that is queued on a GPU.
    return tensor if device == CPU else tensor.to(device, non_blocking=True)


class Inputs:
    """Dense rows and images live on the device. Sparse and coded rows stay on the host until a batch needs them."""

    def __init__(self, features: Any, preprocessing: Preprocessing, device: torch.device) -> None:
        self.count: int = features.shape[0]
        self._device = device
        self._batch_rows = max(1, VALUES_A_BATCH // math.prod(preprocessing.input_shape))
        if isinstance(features, np.ndarray):
            features = to_device(np.require(features, requirements=["C", "W"]), device)
        self._features = features
        self._channels = None
        if preprocessing.channel_mean is not None:
            statistics = [preprocessing.channel_mean, preprocessing.channel_std]
            self._channels = torch.tensor(statistics, dtype=torch.float32, device=device)[:, :, None, None]

    def take(self, rows: np.ndarray) -> Tensor:
        if not isinstance(self._features, Tensor):
            return to_device(self._features[rows].toarray(), self._device)
        batch = self._features.index_select(0, to_device(rows, self._device))
        if self._channels is None:
            return batch
        mean, spread = self._channels
        return batch.float().sub_(mean).div_(spread)

    def batches(self) -> Iterator[Tensor]:
        for start in range(0, self.count, self._batch_rows):
            yield self.take(np.arange(start, min(start + self._batch_rows, self.count)))


def crop_and_flip(images: Tensor, stream: np.random.Generator) -> Tensor:
    """Shift each image by up to an eighth of its side, filling with the mean colour, and mirror half of them."""
    count, _, height, width = images.shape
    reach = max(1, min(height, width) // 8)
    rows = stream.integers(2 * reach + 1, size=(count, 1)) + np.arange(height)
    columns = stream.integers(2 * reach + 1, size=(count, 1)) + np.arange(width)
    columns = np.where(stream.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    image, row, column = (
        to_device(index, images.device)
        for index in (np.arange(count)[:, None, None], rows[:, :, None], columns[:, None])
    )
    padded = torch.nn.functional.pad(images, [reach] * 4)
    return padded[image, :, row, column].permute(0, 3, 1, 2).contiguous()
