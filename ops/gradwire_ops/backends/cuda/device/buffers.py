"""The values of one run, each copied to or from the host when it is first needed there."""

from collections.abc import Callable, Hashable, Mapping
from math import prod
from typing import Any, TypeVar

from gradwire_ops.backends.context import RunContext
from gradwire_ops.backends.cuda.device.driver import DeviceMemory
from gradwire_ops.backends.cuda.device.gpu import GpuArray, Session
from gradwire_ops.backends.cuda.device.pattern_cache import recipe_of
from gradwire_ops.graph.node import Node
from gradwire_ops.plan.strided import View
from gradwire_ops.tensor.dtypes import OPAQUE
from gradwire_ops.tensor.sparse import Pattern

T = TypeVar("T")

_ALIGNMENT = 16


class Buffers:
    """`derived` is what this run worked out from patterns, for the cache once it has finished.

    `queued` is the work that has been sent since the GPU was last waited for.
    """

    def __init__(self, session: Session, context: RunContext, given: Mapping[Node, Any]) -> None:
        self.session, self.stop, self.queued = session, context.stop, 0
        self.derived: list[tuple[Pattern, Hashable, object]] = []
        self.on_host = {n: x for n, x in given.items() if not isinstance(x, GpuArray)}
        self.on_device: dict[Node, DeviceMemory] = {
            node: x.memory for node, x in given.items() if isinstance(x, GpuArray)
        }
        self._given, self._context = given, context
        session.count(self.on_device.values())

    def memory(self, node: Node) -> DeviceMemory:
        """One that has no value yet is about to be written."""
        if node not in self.on_device:
            if (host := self.on_host.get(node)) is None:
                self.on_device[node] = self.session.allocate(node.nbytes)
            else:
                self.on_device[node] = self.remembered(
                    node, "ids", lambda: self.session.upload(host)
                )
        return self.on_device[node]

    def wait(self) -> None:
        self.session.driver.synchronize()
        self.queued = 0

    def address(self, node: Node) -> int:
        return self.memory(node).address

    def start(self, view: View) -> int:
        return self.address(view.buffer) + view.offset * view.buffer.dtype.itemsize

    def array(self, view: View) -> Any:
        """The view as an array of the GPU's array library."""
        dtype = view.buffer.dtype
        strides = tuple(stride * dtype.itemsize for stride in view.strides)
        offset = view.offset * dtype.itemsize
        return self.session.driver.wrap(
            self.memory(view.buffer), dtype, view.shape, offset, strides
        )

    def adopt(self, array: Any) -> DeviceMemory:
        """The memory of what the array library gave, which may be a view of an operand."""
        driver = self.session.driver
        array = driver.xp.asarray(array, order="C")
        memory = driver.adopt(array)
        if memory.address % _ALIGNMENT:
            return self.session.duplicate(memory.address, array.nbytes)
        return memory

    def host(self, view: View) -> Any:
        """A contiguous view, or a pattern."""
        buffer = view.buffer
        if buffer.dtype == OPAQUE:
            return self.on_host[buffer]
        if buffer not in self.on_host:
            target = self._context.empty(view.shape, buffer.dtype)
            return self.session.download(target, self.start(view))
        flat = self.on_host[buffer].reshape(-1)
        return flat[view.offset : view.offset + prod(view.shape)].reshape(view.shape)

    def resident(self, view: View) -> GpuArray:
        dtype, memory = view.buffer.dtype, self.memory(view.buffer)
        if view.offset:
            memory = self.session.duplicate(self.start(view), prod(view.shape) * dtype.itemsize)
        return GpuArray(self.session.gpu, memory, dtype, view.shape)

    def remembered(self, node: Node, purpose: Hashable, compute: Callable[[], T]) -> T:
        """If one pattern decides `node`, `compute` runs once in that pattern's life."""
        recipe = recipe_of(node)
        if recipe is None:
            return compute()
        pattern, key = self._given[recipe[0]], (recipe[1], purpose)
        found: T | None = self.session.gpu.patterns.get(pattern, key)
        if found is None:
            found = compute()
            self.derived.append((pattern, key, found))
        self.session.hold(found)
        return found

    def release(self, node: Node) -> None:
        self.on_host.pop(node, None)
        self.on_device.pop(node, None)
