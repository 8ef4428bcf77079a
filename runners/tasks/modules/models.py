"""The [model] table. A model is built for the shape of one input, and for the number of scores to give it."""

from __future__ import annotations

import inspect
import itertools
import math
import re
from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

from pydantic import Field, ValidationInfo, field_validator, model_validator

from netsim.errors import InputError
from netsim.limits import require_memory
from netsim.options import Choice, ExistingPath, by_name, existing, locate
from runners.common.user_code import load_reference, resolve_reference

if TYPE_CHECKING:
    from torch import nn

Width = Annotated[int, Field(ge=1, le=16_384)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
HubName: TypeAlias = str
HUB_NAME = re.compile(r"(?P<owner>\w[\w-]*)/[\w.-]+(?<!\.safetensors)(?<!\.pt)(?<!\.pth)")


class Model(Choice):
    costless_keys: ClassVar = {"start_from"}

    start_from: ExistingPath | HubName | None = None
    """The initial weights: a run's folder, a .safetensors file, or the name of a model on the Hugging Face Hub, such as
    "timm/resnet18.a1_in1k". Random by default."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` is mixed precision: training passes run under torch's autocast. Weights, messages and evaluation
    stay float32."""

    @field_validator("start_from", mode="plain")
    @classmethod
    def _find_weights(cls, given: object, info: ValidationInfo) -> Path | HubName | None:
        """A path whose first folder exists is not sent to the Hub, since it is more likely mistyped."""
        name = HUB_NAME.fullmatch(given) if isinstance(given, str) else None
        if name and not locate(name["owner"], info).exists():
            return name[0]
        return None if given is None else existing(locate(given, info), info)

    @abstractmethod
    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module: ...

    def _need_room(self, widths: list[int], weights_a_pair: int = 1) -> None:
        """Checked before any layer is made. The module, its flat copy and a gradient each take 4 bytes a weight."""
        weights = weights_a_pair * sum(before * after for before, after in itertools.pairwise(widths))
        what = f"[model]: {self.name} with {weights:,} weights on {widths[0]:,} inputs"
        require_memory(12 * weights, what, "use narrower layers or fewer inputs")

    def _need_images(self, input_shape: tuple[int, ...]) -> None:
        if len(input_shape) != 3:
            raise InputError(
                f"model.name: {self.name} needs images, but the data are rows of {math.prod(input_shape):,} numbers; "
                "choose mlp or linear"
            )


class Linear(Model):
    """A weighted sum of the inputs, and a bias."""

    name = "linear"

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from torch import nn

        self._need_room([math.prod(input_shape), outputs])
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(input_shape), outputs))


class Mlp(Model):
    """Fully connected layers with ReLU."""

    name = "mlp"

    hidden: list[Width] = Field([32], max_length=64)
    """The widths of the hidden layers."""
    batch_norm: bool = False
    """BatchNorm before each ReLU."""
    dropout: Dropout = 0.0
    """The dropout probability in each hidden layer."""

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from torch import nn

        layers: list[nn.Module] = [nn.Flatten()]
        inputs = math.prod(input_shape)
        self._need_room([inputs, *self.hidden, outputs])
        for width in self.hidden:
            layers += [nn.Linear(inputs, width), *[nn.BatchNorm1d(width)] * self.batch_norm, nn.ReLU()]
            layers += [nn.Dropout(self.dropout)] * (self.dropout > 0)
            inputs = width
        return nn.Sequential(*layers, nn.Linear(inputs, outputs))


class Cnn(Model):
    """Blocks of a 3 x 3 convolution, BatchNorm, ReLU and 2 x 2 pooling, then one linear layer."""

    name = "cnn"

    channels: list[Width] = Field([16, 32], max_length=64)
    """The channels of each block."""
    dropout: Dropout = 0.0
    """The dropout probability after the last block."""

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from torch import nn

        self._need_images(input_shape)
        layers: list[nn.Module] = []
        inputs, height, width = input_shape
        self._need_room([inputs, *self.channels], weights_a_pair=3 * 3)
        for channels in self.channels:
            layers += [nn.Conv2d(inputs, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels)]
            layers += [nn.ReLU(), nn.MaxPool2d(2, ceil_mode=True)]
            inputs, height, width = channels, math.ceil(height / 2), math.ceil(width / 2)
        self._need_room([inputs * height * width, outputs])
        head = nn.Linear(inputs * height * width, outputs)
        return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(self.dropout), head)


class ResNet18(Model):
    """torchvision's ResNet-18. Its first layer takes as many channels as the images have."""

    name = "resnet18"

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        self._need_images(input_shape)
        from torch import nn
        from torchvision.models import resnet18

        model: nn.Module = resnet18(num_classes=outputs)
        if input_shape[0] != 3:
            first = model.conv1 = nn.Conv2d(input_shape[0], 64, 7, stride=2, padding=3, bias=False)
            nn.init.kaiming_normal_(first.weight, mode="fan_out", nonlinearity="relu")
        return model


class Transformer(Model):
    """A decoder-only transformer for the `language` task, with pre-norm layers and learnt positions. Its weights
    start from N(0, 0.02^2), and its biases from zero."""

    name = "transformer"

    width: Width = 64
    """The embedding dimension. The hidden layer of each MLP is four times as wide."""
    layers: int = Field(2, ge=1, le=1000)
    """The number of transformer layers, each with attention and an MLP."""
    heads: int = Field(4, ge=1)
    """The number of attention heads in each layer. It must divide `width`."""
    dropout: Dropout = 0.0
    """The dropout probability on the output of each attention and MLP."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"{self.heads} heads cannot divide a width of {self.width}; change one of them")
        return self

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        from runners.tasks.modules.transformer import Decoder

        self._need_room([input_shape[0] + 2 * outputs + 12 * self.layers * self.width, self.width])
        return Decoder(outputs, input_shape[0], self.width, self.layers, self.heads, self.dropout)


class TasksModel(Model):
    """The module returned by the `build_model` method of your own task."""

    name = "task"

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        raise InputError('model.name: "task" is for a task of your own; choose a model, such as mlp')


class UserModel(Model):
    """A function or class of your own that returns a torch module.

    A parameter called `input_shape`, or else the only parameter without a default, receives the shape of one row. A
    parameter called `outputs` or `num_classes` receives the number of scores to give each row.
    """

    name = "./file.py:factory"

    arguments: dict[str, Any] = Field({})
    """Further keyword arguments for the function or class."""

    @classmethod
    def named(cls, reference: str, folders: list[Path]) -> type[UserModel]:
        return type(cls.__name__, (cls,), {"name": resolve_reference(reference, folders), "__module__": __name__})

    def build(self, input_shape: tuple[int, ...] = (), outputs: int = 0) -> nn.Module:
        """A task that knows no shapes gives none."""
        from torch import nn

        factory = load_reference(self.name)
        if isinstance(factory, nn.Module) or not callable(factory):
            raise InputError(f"model.name: {self.name} is a {type(factory).__name__}; name a function that makes it")
        signature = inspect.signature(factory)
        counts = {name: outputs for name in ("outputs", "num_classes") if outputs and name in signature.parameters}
        arguments = counts | self.arguments
        unfilled = [
            name
            for name, parameter in signature.parameters.items()
            if name not in arguments
            and (name == "input_shape" or parameter.default is parameter.empty)
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        ]
        shape = (
            {"input_shape" if "input_shape" in unfilled else unfilled[0]: input_shape}
            if unfilled and input_shape
            else {}
        )
        try:
            signature.bind(**shape, **arguments)
        except TypeError as error:
            raise InputError(f"model.arguments: do not fit {self.name}{signature}: {error}") from None
        model = factory(**shape, **arguments)
        if not isinstance(model, nn.Module):
            raise InputError(f"model.name: {self.name} returned a {type(model).__name__}, not a torch.nn.Module")
        return model


MODELS: dict[str, type[Model]] = by_name(Linear, Mlp, Cnn, ResNet18, Transformer, TasksModel)
