"""Sparse tensors for tests, and their product worked out on dense arrays."""

import torch


def coo(indices, values, shape, dtype=None, coalesced=False):
    values = torch.as_tensor(values, dtype=dtype)
    indices = torch.as_tensor(indices, dtype=torch.int64)
    return torch.sparse_coo_tensor(
        indices, values, shape, check_invariants=False, is_coalesced=coalesced
    )


def random_coo(sparse, block, count, dtype=torch.float32, coalesced=False):
    """Its values are small and whole, so that sums are exact in any order."""
    count = 0 if 0 in sparse else count
    rows = [torch.randint(max(size, 1), (count,)) for size in sparse]
    indices = torch.stack(rows) if rows else torch.empty(0, count, dtype=torch.int64)
    if coalesced:
        indices = indices.unique(dim=1) if rows and count else indices[:, :1]
    values = random_dense((indices.shape[1], *block), dtype)
    return coo(indices, values, (*sparse, *block), coalesced=coalesced)


def random_dense(shape, dtype):
    values = torch.randint(-3, 4, shape)
    return (values + 1j * torch.randint(-3, 4, shape) if dtype.is_complex else values).to(dtype)


def spread(x):
    """The dense values, and where they are stored."""
    if not x.is_sparse:
        return x, torch.ones(x.shape, dtype=torch.bool)
    wide = torch.complex128 if x.is_complex() else torch.float64
    indices, values = x._indices(), x._values().to(wide)
    sums = torch.zeros(1, *x.shape, dtype=wide)
    stored = torch.zeros(1, *x.shape[: len(indices)], dtype=torch.bool)
    where = (indices.new_zeros(indices.shape[1]), *indices)
    sums.index_put_(where, values, accumulate=True)
    stored[where] = True
    exact = sums[0] if x.is_complex() or x.is_floating_point() else sums[0].long()
    return exact.to(x.dtype), stored[0].reshape(stored.shape[1:] + (1,) * x.dense_dim())


def assert_is_product(result, a, b):
    """`a` is sparse."""
    (x, stored), y = spread(a), b
    if isinstance(b, torch.Tensor):
        y, also = spread(b)
        stored = stored & also if b.is_sparse else stored
    dtype = torch.result_type(x, y)
    if dtype == torch.complex32:  # PyTorch cannot multiply them on the CPU.
        x, y = x.to(torch.complex64), y.to(torch.complex64) if isinstance(y, torch.Tensor) else y
    expected = x * y
    assert result.is_sparse and result.is_coalesced()
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    rank = expected.dim() - max(t.dense_dim() for t in (a, b) if getattr(t, "is_sparse", False))
    ones = (1,) * (expected.dim() - rank)
    stored = stored.expand(expected.shape[:rank] + ones).reshape(expected.shape[:rank])
    assert torch.equal(result._indices(), stored.nonzero().T)
    wide = torch.complex128 if dtype.is_complex else dtype
    assert torch.equal(result._values().to(wide), expected[stored].to(dtype).to(wide))


def entries(x):
    return x._indices().tolist(), x._values().tolist()


def bits(x):
    return x._indices().cpu().numpy().tobytes(), x._values().cpu().numpy().tobytes()
