"""Running sums in a fixed order: the sums of chunks, their running sums, then each chunk."""

from math import prod

from gradwire_ops.backends.cuda.codegen.source import Accumulation, routine_source
from gradwire_ops.backends.cuda.device.driver import THREADS, DeviceMemory
from gradwire_ops.backends.cuda.device.gpu import Session
from gradwire_ops.tensor.dense import Shape
from gradwire_ops.tensor.dtypes import DType, component

_CHUNK = 16


def running_sums(
    session: Session, values: int, dtype: DType, shape: Shape, axis: int
) -> DeviceMemory:
    part = component(dtype)
    combiner, total = Accumulation.of("sum", part)
    outer = prod(shape[:axis])
    inner = prod(shape[axis + 1 :]) * dtype.itemsize // part.itemsize

    def scan(address: int, source: DType, length: int) -> DeviceMemory:
        chunks = -(-length // _CHUNK)
        items = outer * chunks * inner

        def launch(function: str, nbytes: int, carries: int) -> DeviceMemory:
            output = session.allocate(nbytes)
            session.launch(
                routine_source("scans.cuh", "ScanArguments", function, combiner, source, total),
                -(-items // THREADS),
                [output.address, items, address, length, inner, _CHUNK, chunks, carries],
            )
            return output

        nbytes = outer * length * inner * source.itemsize
        if chunks == 1:
            return launch("scan_chunks", nbytes, 0)
        sums = launch("sum_chunks", items * total.itemsize, 0)
        carries = scan(sums.address, total, chunks)
        return launch("scan_chunks", nbytes, carries.address)

    return scan(values, part, shape[axis])
