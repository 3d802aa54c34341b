"""Seeded dense fields, which every engine accepts, and measurements on them."""

import torch

from bnode.solvers import DenseField

GPU = "cuda"

# Between them: 1 to 4 layers, every activation, widths from 1 to 512 on and off the multiples of
# 4, 32 and 64, and weights that fit in registers wholly, in part and not at all.
SHAPES = {
    "scalar": ((1, 1), ("tanh",), False),
    "one-layer": ((130, 130), ("silu",), True),
    "narrow": ((2, 50, 2), ("tanh", "none"), True),
    "reference": ((288, 64, 64, 288), ("relu", "relu", "relu"), False),
    "ragged": ((7, 129, 1, 65, 7), ("softplus", "silu", "none", "tanh"), True),
    "assorted": ((9, 33, 9, 20, 9), ("leaky_relu", "elu", "gelu", "sigmoid"), False),
    "widest": ((512, 512, 512, 512, 512), ("tanh", "softplus", "silu", "none"), True),
}


def random_field(widths=(3, 16, 3), activations=("tanh", "none"), time_input=True, *, gain=1.5):
    field = DenseField(widths, activations, time_input=time_input)
    with torch.no_grad():
        for index, layer in enumerate(field):
            scale = gain / layer.in_features**0.5
            layer.weight.copy_(scale * noise(*layer.weight.shape, seed=10 + index))
            layer.bias.copy_(0.3 * noise(layer.out_features, seed=20 + index))
    return field


def written_field(*layers, time_input=False):
    """A field from each layer's weight, bias and activation."""
    weights, biases, activations = zip(*layers, strict=True)
    field = DenseField([len(biases[-1]), *map(len, biases)], activations, time_input=time_input)
    with torch.no_grad():
        for layer, weight, bias in zip(field, weights, biases, strict=True):
            layer.weight.copy_(torch.tensor(weight))
            layer.bias.copy_(torch.tensor(bias))
    return field


def growth(rate):
    """dy/dt = rate × y."""
    return written_field(([[rate]], [0.0], "none"))


def rotation(speed=1.0):
    return written_field(([[0.0, -speed], [speed, 0.0]], [0.0, 0.0], "none"))


def rotated(y0, angle):
    turned = (
        torch.view_as_complex(y0.double()) * torch.tensor(1j * angle, dtype=torch.cdouble).exp()
    )
    return torch.view_as_real(turned)


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def gradients(ys, y0, field):
    """Of a loss that weighs every output differently: for `y0`, then for each parameter."""
    loss = (ys * noise(*ys.shape, seed=99).to(ys)).sum()
    return torch.autograd.grad(loss, [y0, *field.parameters()])


def relative_error(actual, expected):
    actual, expected = (values.detach().double().cpu() for values in (actual, expected))
    assert actual.shape == expected.shape
    return float((actual - expected).norm() / expected.norm())


def assert_all_close(actuals, expecteds, tolerance):
    errors = [relative_error(*pair) for pair in zip(actuals, expecteds, strict=True)]
    assert all(error < tolerance for error in errors), errors
