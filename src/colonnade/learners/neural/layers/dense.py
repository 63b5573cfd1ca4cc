"""Fully connected layers, for one network or for all members of an ensemble at once."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from colonnade.config.validation import Section
from colonnade.learners.neural.layers.members import tuned

Activation = Literal["relu", "gelu", "silu", "elu", "selu", "leakyRelu", "mish", "tanh", "sigmoid"] | None
NormKind = Literal["batch", "layer", "ghost"]
BiasInitializer = Literal["zeros", "ones", "uniform", "normal"]
Initializer = (
    Literal["xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal", "orthogonal", "zeros"]
    | None
)
Dropout = Annotated[float, Field(ge=0, lt=1)]

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "leakyRelu": nn.LeakyReLU,
    "mish": nn.Mish,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class NormOptions(Section):
    """A norm with its options. Ghost norm is batch norm over pieces of a batch (Hoffer and others, 2017)."""

    type: NormKind
    eps: PositiveFloat = 1e-5
    momentum: float = Field(default=0.1, gt=0, le=1, description="A batch's share in the running statistics.")
    virtual_batch_size: int = Field(default=128, ge=2, description="For ghost: the rows in a piece.")

    @classmethod
    def of(cls, norm: "NormKind | NormOptions") -> "NormOptions":
        """Return a norm that may be given by its name alone, with its options."""
        return cls(type=norm) if isinstance(norm, str) else norm

    def pieces(self, rows: int) -> int:
        """Return into how many pieces a training batch is cut. Each has at least two rows."""
        return max(min(-(-rows // self.virtual_batch_size), rows // 2), 1) if self.type == "ghost" else 1


Norm = NormKind | NormOptions | None


class Overrides(Section):
    """One layer's own settings."""

    def over(self, shared: dict[str, Any]) -> dict[str, Any]:
        """Return the shared settings, overruled by those that this layer sets."""
        fields = type(self).model_fields
        return shared | {key: value for key, value in self if value != fields[key].default}


class Layer(Section):
    """An entry of `fc_layers`. What it leaves out comes from the stack."""

    output_size: PositiveInt | None = None
    activation: Activation | Literal["inherit"] = "inherit"
    norm: Norm | Literal["inherit"] = "inherit"
    dropout: Dropout | None = None
    use_bias: bool | None = None


Layers = Annotated[list[Layer] | None, Field(description="Settings for each layer. Overrules their number.")]


class Linear(nn.Module):
    """`[1 or members, batch, inputs]` to `[members, batch, outputs]`. One member takes any leading shape."""

    def __init__(
        self, members: int, inputs: int, outputs: int, bias: bool = True, initializer: Initializer = None
    ) -> None:
        super().__init__()
        weight = torch.empty(members, outputs, inputs)
        for own in weight:
            if initializer:
                getattr(nn.init, f"{initializer}_")(own)
            else:
                own.uniform_(-1, 1).div_(max(inputs, 1) ** 0.5)
        self.weight = nn.Parameter(weight.mT.contiguous())
        self.bias = tuned(torch.zeros(members, 1, outputs), decay=False) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return affine(x, self.weight, self.bias)


def start_biases(module: nn.Module, initializer: BiasInitializer) -> None:
    """Give the biases of the module's linear layers their first values. They are built as zeros."""
    for layer in module.modules() if initializer != "zeros" else ():
        if isinstance(layer, Linear) and layer.bias is not None:
            getattr(nn.init, f"{initializer}_")(layer.bias)


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `x @ weight + bias` for each member, where `weight` is `[members, inputs, outputs]`."""
    members = weight.shape[0]
    if x.ndim != 3 or members < x.shape[0]:
        return functional.linear(x, weight[0].T, None if bias is None else bias[0, 0])
    if x.shape[0] != members:
        x = x.expand(members, -1, -1)
    return torch.bmm(x, weight) if bias is None else torch.baddbmm(bias, x, weight)


class Normalize(nn.Module):
    """Batch, ghost or layer normalization of `[members, batch, width]`."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, members: int, width: int, norm: NormKind | NormOptions) -> None:
        super().__init__()
        self.options = NormOptions.of(norm)
        self.weight = tuned(torch.ones(members, 1, width), decay=False)
        self.bias = tuned(torch.zeros(members, 1, width), decay=False)
        if self.options.type != "layer":
            self.register_buffer("running_mean", torch.zeros(members, width))
            self.register_buffer("running_var", torch.ones(members, width))

    def forward(self, x: Tensor) -> Tensor:
        shape, (members, _, width) = x.shape, self.weight.shape
        x = x.reshape(members, -1, width)
        if (own := self.options).type == "layer":
            x = functional.layer_norm(x, (width,), eps=own.eps)
        else:
            # One row has no spread of its own, so it is scaled by the running statistics.
            training = self.training and x.shape[1] > 1
            rows = x.transpose(0, 1).flatten(1)
            running = self.running_mean.view(-1), self.running_var.view(-1)
            normalize = partial(functional.batch_norm, training=training, momentum=own.momentum, eps=own.eps)
            if training and (pieces := own.pieces(len(rows))) > 1:
                rows = torch.cat([normalize(piece, *running) for piece in rows.tensor_split(pieces)])
            else:
                rows = normalize(rows, *running)
            x = rows.view(-1, members, width).transpose(0, 1)
        return torch.addcmul(self.bias, x, self.weight).reshape(shape)

    def member_tensors(self, member: int) -> Iterator[Tensor]:
        """Return views of one member's weights and running statistics."""
        return (tensor[member] for tensor in self.state_dict().values())


class DenseStack(nn.Module):
    """Layers of linear, norm, activation and dropout. Its arguments are the keys of every dense stack."""

    def __init__(
        self,
        input_size: int,
        members: int = 1,
        num_fc_layers: NonNegativeInt = 0,
        output_size: PositiveInt = 256,
        fc_layers: Layers = None,
        activation: Activation = "relu",
        norm: Norm = None,
        dropout: Dropout = 0.0,
        use_bias: bool = True,
        residual: Annotated[
            bool, Field(description="Add each layer's input, where the widths match.")
        ] = False,
        weights_initializer: Initializer = None,
        bias_initializer: BiasInitializer = "zeros",
    ) -> None:
        super().__init__()
        self.layers, self.width = nn.ModuleList(), input_size
        self.adds: list[bool] = []
        for own in fc_layers if fc_layers is not None else [Layer()] * num_fc_layers:
            width = own.output_size or output_size
            bias = use_bias if own.use_bias is None else own.use_bias
            parts: list[nn.Module] = [Linear(members, self.width, width, bias, weights_initializer)]
            if kind := norm if own.norm == "inherit" else own.norm:
                parts.append(Normalize(members, width, kind))
            if name := activation if own.activation == "inherit" else own.activation:
                parts.append(ACTIVATIONS[name]())
            if rate := dropout if own.dropout is None else own.dropout:
                parts.append(nn.Dropout(rate))
            self.layers.append(nn.Sequential(*parts))
            self.adds.append(residual and width == self.width)
            self.width = width
        start_biases(self, bias_initializer)

    def forward(self, x: Tensor) -> Any:
        for layer, adds in zip(self.layers, self.adds, strict=True):
            x = x + layer(x) if adds else layer(x)
        return x
