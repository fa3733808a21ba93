import torch
from hypothesis import example, given
from hypothesis import strategies as st

from ppo_anneal.networks.kernels import matmul

SIDE = st.sampled_from([1, 2, 31, 32, 64, 255, 256])


def matrices(rows, columns, by_column):
    """With gaps between learners, as in a parameter group's flat buffer."""
    flat = torch.randn(3, rows * columns + 5)[:, 2:-3]
    return (
        flat.unflatten(1, (columns, rows)).mT if by_column else flat.unflatten(1, (rows, columns))
    )


@given(SIDE, SIDE, SIDE, st.tuples(st.booleans(), st.booleans(), st.booleans()))
@example(256, 64, 64, (False, True, False))
@example(64, 256, 64, (True, False, True))
@example(255, 64, 64, (False, False, False))
def test_every_route_gives_the_product_and_each_learner_its_own_bits(rows, inner, columns, orders):
    torch.manual_seed(0)
    left, right = matrices(rows, inner, orders[0]), matrices(inner, columns, orders[1])
    out = matrices(rows, columns, orders[2])
    matmul(left, right, out, by_column=orders[2])
    torch.testing.assert_close(out.double(), left.double() @ right.double(), atol=1e-4, rtol=0)
    assert torch.equal(matmul(left[2:], right[2:], by_column=orders[2]), out[2:])
