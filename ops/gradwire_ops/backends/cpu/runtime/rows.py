"""Runs several kernels and products on one block of rows, and then on the next.

They are the usual ones, and a block is a chunk of each. What only they read lives in a
block-sized buffer for each thread, which therefore has its own copy of their fields.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gradwire_ops.backends.cpu.codegen.arguments import FUNCTION, HEADER, SIZE
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.values import ARGS, CHUNK, THREAD, integer
from gradwire_ops.backends.cpu.routines.blas import multiply_in_blocks
from gradwire_ops.backends.cpu.runtime.calls import Address, Buffer, NativeCall, Scratch
from gradwire_ops.backends.cpu.runtime.launch import kernel_calls
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.arena import aligned
from gradwire_ops.plan.chunks import Cut, threads_for
from gradwire_ops.plan.kernel import Launch, Rows
from gradwire_ops.plan.walks import walk_of

# Then come the kernels' fields, and for each local access its position and a block's bytes.
_HOMES, _HOME_BYTES, _KERNELS, _FIELDS, _PAIRS, _FIRST_KERNEL = range(HEADER, HEADER + 6)


class BlockOfRows(NamedTuple):
    def write(self, e: Emitter) -> None:
        distance, count = e.binary("mul", THREAD, e.argument(_HOME_BYTES)), e.argument(_FIELDS)
        home, shared = (
            e.advance(e.argument(_HOMES, "ptr"), "i8", distance),
            e.place(ARGS, _FIRST_KERNEL),
        )
        e.copy(home, shared, e.binary("mul", count, 8))
        with e.loop(integer(0), e.argument(_PAIRS), 2) as loop:
            pair = e.place(e.place(shared, count), loop.index)
            # Back by as much as the kernel goes forward to reach its chunk.
            moved = e.binary("sub", distance, e.binary("mul", CHUNK, e.field(pair, 1)))
            position = e.field(pair, 0)
            e.set_field(home, position, e.binary("add", e.field(home, position), moved))
        with e.loop(integer(0), e.argument(_KERNELS), 1, [home]) as loop:
            (kernel,) = loop.carried
            e.run(e.field(kernel, FUNCTION, "ptr"), kernel, CHUNK)
            loop.carried = [e.place(kernel, e.field(kernel, SIZE))]


def rows_calls(step: Rows, needed: Collection[Node], threads: int) -> list[NativeCall]:
    """`needed` holds the buffers that outlive the step."""
    rows, reread = step.count, {buffer for one in step.steps for buffer in one.reads}
    parts = [
        kernel_calls(one, Cut(0, step.span * one.extents[0] // rows), threads, reread)
        if isinstance(one, Launch)
        else multiply_in_blocks(one, step.span, threads)
        for one in step.steps
    ]
    count = sum(HEADER + len(part.kernel.fields) for part in parts)
    by_row = set().union(*(walk_of(one).finished for one in step.steps))
    places, home_bytes = dict[Buffer, int](), aligned(8 * count)
    for buffer in step.writes:
        if buffer in by_row and buffer not in needed:
            places[buffer] = home_bytes
            home_bytes += aligned(buffer.nbytes // rows * step.span)

    blocks, work = parts[0].kernel.chunks, sum(part.kernel.work for part in parts)
    threads = threads_for(work, blocks, threads)
    homes, kernels, pairs, first = Scratch(threads * home_bytes), [], [], 0
    for part in parts:
        fields = list(part.kernel.fields)
        for at, field in enumerate(fields):
            if isinstance(field, Address) and field.buffer in places:
                fields[at] = Address(homes, places[field.buffer] + field.offset)
                pairs += [first + HEADER + at, field.buffer.nbytes // rows * step.span]
        kernels.append(replace(part.kernel, fields=fields))
        first += HEADER + len(fields)
    fields = [Address(homes), home_bytes, len(kernels), count, len(pairs), *kernels, *pairs]
    return [
        *(call for part in parts for call in part.before),
        NativeCall(BlockOfRows(), fields, work, blocks, threads),
        *(call for part in parts for call in part.after),
    ]
