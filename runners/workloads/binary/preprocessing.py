"""What is learnt from the training rows in order to turn any rows into a model's input."""

from pydantic import BaseModel


class Preprocessing(BaseModel):
    input_shape: tuple[int, ...]
    channel_mean: list[float] | None = None
    channel_std: list[float] | None = None
