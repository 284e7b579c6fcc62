"""NumPy's npz files."""

from collections.abc import Mapping
from functools import partial

from gradwire.core.members import UNNAMED
from gradwire.core.request import Member
from gradwire.wire.budget import Reading
from gradwire.wire.files import archive, npy, scipy_npz
from gradwire.wire.media import Buffer
from gradwire.wire.members import MOST_MEMBERS_A_TENSOR, gather_unread, spread
from gradwire_ops.tensor.dense import Array
from gradwire_ops.tensor.sparse import Sparse
from gradwire_ops.tensor.values import Tensor

# One sparse matrix, under both its own names and SciPy's.
_FEWEST_MEMBERS = 16


def members(file: memoryview, reading: Reading) -> dict[str, Member]:
    """The tensors by name. A `save_npz` file names none, so its matrix is `UNNAMED`."""
    most = max(MOST_MEMBERS_A_TENSOR * reading.limits.max_tensors, _FEWEST_MEMBERS)
    files = archive.unzip(file, most, reading)
    layout = scipy_npz.format_of(files)
    if layout is not None:
        # A reply holds its matrix twice, and only its own members have the exact dtype.
        own = {member: zipped for member, zipped in files.items() if "." in member}
        if not own:
            nbytes = sum(zipped.nbytes for zipped in files.values())
            return {UNNAMED: Member(partial(scipy_npz.read, layout, files, reading), nbytes)}
        files = {f"{UNNAMED}.{key.rpartition('.')[2]}": zipped for key, zipped in own.items()}

    def read(zipped: archive.Zipped) -> Array:
        return npy.read(zipped.read(), reading)

    arrays = {name: Member(partial(read, x), x.nbytes) for name, x in files.items()}
    return gather_unread(arrays, reading)


def write(tensors: Mapping[str, Tensor], keeps_names: bool = False) -> list[Buffer]:
    """A lone sparse tensor is also written as SciPy's, and then reads back with no name."""
    arrays = spread(tensors)
    if len(tensors) == 1 and not keeps_names:
        (only,) = tensors.values()
        if isinstance(only, Sparse):
            arrays |= scipy_npz.members(only)
    return archive.zip_stored({f"{name}.npy": npy.write(array) for name, array in arrays.items()})
