"""Sparse tensors for tests, and a plain-Python account of what they hold."""

import numpy as np
from hypothesis import strategies as st

from gradwire_ops.tensor import sparse


def coo(shape, entries, values, index_dtype="int64", sparse_dim=None):
    rank = len(shape) if sparse_dim is None else sparse_dim
    indices = np.array(entries, index_dtype).reshape(len(entries), rank).T.copy()
    return sparse.coo(shape, indices, np.asarray(values))


def csr(shape, entries, values, index_dtype="int64"):
    """`entries` are in the order of their rows."""
    counts = np.zeros(shape[:-1], int)
    for entry in entries:
        counts[entry[:-1]] += 1
    crow = np.zeros((*shape[:-2], shape[-2] + 1), index_dtype)
    crow[..., 1:] = counts.cumsum(-1)
    columns = np.array([entry[-1] for entry in entries], index_dtype)
    return sparse.csr(shape, crow.ravel(), columns, np.asarray(values))


def entries_of(tensor):
    fields = {name: array.tolist() for name, array in tensor.pattern.fields.items()}
    if tensor.layout == "coo":
        return [tuple(axis[at] for axis in fields["indices"]) for at in range(len(tensor.values))]
    rows, width = [], tensor.shape[-2] + 1
    for at, start in enumerate(fields["crow_indices"]):
        batch, row = divmod(at, width)
        if row < width - 1:
            rows += [(batch, row)[3 - len(tensor.shape) :]] * (
                fields["crow_indices"][at + 1] - start
            )
    return [(*row, column) for row, column in zip(rows, fields["col_indices"], strict=True)]


def densified(tensor):
    if isinstance(tensor, np.ndarray):
        return tensor
    dense = np.zeros(tensor.shape, tensor.dtype)
    for entry, value in zip(entries_of(tensor), tensor.values, strict=True):
        dense[entry] += value
    return dense


def whole_numbers(shape, seed):
    """Floats whose sums are exact, so that results can be compared for equality."""
    return np.asarray(np.random.default_rng(seed).integers(-9, 10, shape), float)


@st.composite
def sparse_tensors(draw, shape=None):
    """Any layout and index dtype, with duplicates, in any order that the layout allows."""
    if shape is None:
        shape = tuple(draw(st.lists(st.sampled_from([1, 2, 3, 7, 0, 19]), min_size=1, max_size=4)))
    is_csr = len(shape) in (2, 3) and draw(st.booleans())
    sparse_dim = len(shape) if is_csr else len(shape) - draw(st.integers(0, len(shape)))
    entry = st.tuples(*(st.integers(0, max(extent - 1, 0)) for extent in shape[:sparse_dim]))
    entries = [] if 0 in shape[:sparse_dim] else draw(st.lists(entry, max_size=9))
    values = whole_numbers((len(entries), *shape[sparse_dim:]), draw(st.integers(0, 99)))
    index_dtype = draw(st.sampled_from(["int32", "int64"]))
    if is_csr:
        return csr(shape, sorted(entries, key=lambda entry: entry[:-1]), values, index_dtype)
    return coo(shape, entries, values, index_dtype, sparse_dim)
