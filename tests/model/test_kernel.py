import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sublens.backends import kernel
from sublens.backends.upcasting import linear


@pytest.mark.parametrize("dtype", kernel.STORED_DTYPES)
@given(rows=st.integers(1, 13), n=st.integers(1, 140), k=st.integers(1, 70))
def test_product_equals_a_float64_product_at_any_shape(dtype, rows, n, k):
    torch.manual_seed(0)
    inputs, weight = torch.randn(1, k, rows).mT, torch.randn(n, k).to(dtype)
    expected = inputs.double() @ weight.double().T
    torch.testing.assert_close(kernel.product(inputs, weight).double(), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("dtype", kernel.STORED_DTYPES)
@given(rows=st.integers(1, 13), n=st.integers(1, 70), k=st.integers(1, 300))
def test_the_gradient_of_a_product_is_right_at_any_shape_and_saves_no_matrix(dtype, rows, n, k):
    torch.manual_seed(0)
    inputs, weight = torch.randn(1, rows, k, requires_grad=True), torch.randn(n, k).to(dtype)
    cotangent = torch.randn(1, n, rows).mT
    with torch.autograd.graph.saved_tensors_hooks(pytest.fail, pytest.fail):
        outputs = linear(inputs, weight)
    (found,) = torch.autograd.grad(outputs, inputs, cotangent)
    torch.testing.assert_close(found.double(), cotangent.double() @ weight.double(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("rows", [1, 2])
def test_every_16_bit_value_widens_exactly(dtype, rows):
    weight = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)[:, None]
    found = kernel.product(torch.ones(rows, 1), weight)[-1]
    torch.testing.assert_close(found, weight[:, 0].float(), atol=0, rtol=0, equal_nan=True)


ON_MACOS = """
import sys, numba, torch
from concurrent.futures import ThreadPoolExecutor
platform, sys.platform = sys.platform, "darwin"
from sublens.backends import kernel
sys.platform = platform
multiply = lambda _: kernel.product(torch.ones(1, 512), torch.ones(2048, 512)).mean().item()
print(*set(ThreadPoolExecutor(3).map(multiply, range(300))), numba.threading_layer())
"""


def test_on_macos_the_product_stays_off_openmp_and_takes_several_callers():
    done = subprocess.run([sys.executable, "-c", ON_MACOS], capture_output=True, text=True)
    assert done.stdout.split() == ["512.0", "workqueue"], done.stderr


@given(rows=st.integers(2, 13), n=st.integers(1, 140), k=st.integers(1, 200))
def test_an_entry_is_the_same_to_the_bit_whatever_is_computed_beside_it(rows, n, k):
    torch.manual_seed(0)
    inputs, weight = torch.randn(rows, k), torch.randn(n, k).bfloat16()
    whole = kernel.product(inputs, weight)
    assert torch.equal(whole, torch.stack([kernel.product(row, weight) for row in inputs]))
    among, ids = torch.randint(rows, (9,)), torch.randint(n, (9,))
    assert torch.equal(kernel.paired_products(inputs, weight, among, ids), whole[among, ids])


@given(
    first=st.integers(0, 20),
    length=st.integers(0, 70),
    group=st.integers(1, 5),
    size=st.sampled_from([8, 64, 80]),
    cap=st.sampled_from([0.0, 2.0]),
    sink=st.sampled_from([-torch.inf, 1.5]),
)
def test_attention_equals_its_definition(first, length, group, size, cap, sink):
    torch.manual_seed(0)
    position, heads = first + length, 2 * group
    query, (keys, values), (held_keys, held_values) = torch.randn(1, heads, size), *torch.randn(2, 2, 2, 99, size)
    held_keys[:, :position], held_values[:, :position] = keys[:, :position], values[:, :position]
    table = torch.tensor([[held_keys.data_ptr(), held_values.data_ptr(), 99, position]])
    options, out = torch.tensor([[first, 0.3, cap, *[sink] * heads]]), torch.empty(1, heads, size)
    new = (part[None, :, position].contiguous() for part in (keys, values))
    kernel._attend(*(tensor.numpy() for tensor in (query, *new, options, table, out)))

    keys, values = (part[:, first : position + 1].repeat_interleave(group, dim=0) for part in (keys, values))
    scores = 0.3 * (keys @ query[0, :, :, None])[..., 0]
    scores = torch.cat([cap * (scores / cap).tanh() if cap else scores, torch.full((heads, 1), sink)], dim=1)
    torch.testing.assert_close(out[0], (scores.softmax(dim=1)[:, None, :-1] @ values)[:, 0], atol=1e-5, rtol=1e-4)
