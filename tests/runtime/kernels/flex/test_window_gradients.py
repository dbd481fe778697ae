"""TensorFlow's CPU gradients take neither dilations nor NCHW, so these are checked against their forward ops."""

import numpy as np
import pytest

from tests.support.flex import flex_op
from tests.support.models import T, build, const
from tests.support.oracle import random_array, run


def apply(name, *inputs, **attributes):
    tensors = [const(list(x)) if isinstance(x, tuple) else T(x.shape, "float64") for x in inputs]
    model = build(flex_op(name, tensors, [T(type="float64")], **attributes))
    return run(model, [x for x in inputs if not isinstance(x, tuple)])[0]


@pytest.mark.parametrize("name", ["Conv2D", "DepthwiseConv2dNative"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 7, 6, 2), {"strides": [1, 1, 1, 1], "dilations": [1, 2, 3, 1]}),
        ((2, 2, 7, 6), {"strides": [1, 1, 2, 2], "data_format": "NCHW"}),
    ],
)
def test_gradients_are_the_adjoints_of_the_convolution(name, shape, attributes):
    attributes = {**attributes, "padding": "SAME"}
    x, filters = random_array(shape, "float64"), random_array((3, 2, 2, 3), "float64", seed=1)
    y = apply(name, x, filters, **attributes)
    grad = random_array(y.shape, "float64", seed=2)
    x_grad = apply(f"{name}BackpropInput", x.shape, filters, grad, **attributes)
    filter_grad = apply(f"{name}BackpropFilter", x, filters.shape, grad, **attributes)
    assert [np.vdot(x, x_grad), np.vdot(filters, filter_grad)] == pytest.approx([np.vdot(y, grad)] * 2)
