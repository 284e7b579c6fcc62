"""The compute routes: bytes to request, to plan, to outputs, to bytes."""

from time import perf_counter

import msgspec

from gradwire.core.executor import Bound, Task
from gradwire.core.request import Reply, Request
from gradwire.core.sizes import KIB, MIB
from gradwire.core.store import Snapshot
from gradwire.core.targets import EVAL, Target, op_target, program_target
from gradwire.server.codec import Codec, NativeCodec, decoding_size
from gradwire.server.exchange import Exchange, Headers
from gradwire.server.passage import Passage
from gradwire.server.service import Service
from gradwire.wire import Body
from gradwire.wire.budget import Reserve
from gradwire_ops.backends.context import RunContext
from gradwire_ops.run.modes import check_mode

# Within these, a step takes less time than handing it to a thread and back would be worth.
_LOOP_BODY = 32 * KIB
_LOOP_MEMORY = MIB
_LOOP_PROGRAM = 2 * KIB
_LOOP_ENCODING = MIB
# Planning a character of a program costs about as much as moving this many bytes.
_BYTES_PER_CHARACTER = KIB


async def run_op(service: Service, exchange: Exchange, op: str, mode: str) -> None:
    await _run_native(service, exchange, op_target(op), mode)


async def run_eval(service: Service, exchange: Exchange, mode: str) -> None:
    await _run_native(service, exchange, EVAL, mode)


async def run_program(service: Service, exchange: Exchange, name: str, mode: str) -> None:
    await _run_native(service, exchange, program_target(service.programs, name), mode)


async def _run_native(service: Service, exchange: Exchange, target: Target, mode: str) -> None:
    exchange.record.op = target.name
    check_mode(mode)
    exchange.record.mode = mode
    codec = NativeCodec(exchange, target.op, service.limits)
    await compute(service, exchange, target, mode, codec)


async def compute(
    service: Service, exchange: Exchange, target: Target, mode: str, codec: Codec
) -> None:
    with Passage(service, exchange) as passage:
        snapshot = service.store.snapshot(exchange.tenant)
        try:
            steps = _Steps(service, exchange, passage, codec, target, mode, snapshot)
            task, quick = await steps.plan(await passage.read_body(codec.body_limit))
        finally:
            snapshot.close()
        reply, body = await steps.run(task, quick)
        passage.check_deadline()
        task.commit()
        await exchange.respond(200, body, _headers(exchange, reply))


class _TooMuchForTheLoopError(Exception):
    pass


class _Steps:
    """Each step runs on the event loop if it is certain to be brief, and otherwise on a thread."""

    def __init__(
        self,
        service: Service,
        exchange: Exchange,
        passage: Passage,
        codec: Codec,
        target: Target,
        mode: str,
        snapshot: Snapshot,
    ) -> None:
        self._executor = service.executor
        self._exchange = exchange
        self._passage = passage
        self._codec = codec
        self._target = target
        self._mode = mode
        self._snapshot = snapshot

    async def plan(self, body: memoryview) -> tuple[Task, bool]:
        """The task, and whether it may run on the loop."""
        passage, prepare = self._passage, self._executor.prepare
        request = self._decode_on_loop(body)
        if request is None:
            size = decoding_size(self._exchange, body)
            task = await passage.on_thread(
                lambda: prepare(self._bind(self._decode(body, passage.reserve))), size
            )
            return task, False
        characters = len(request.program or "")
        size = characters * _BYTES_PER_CHARACTER
        if characters > _LOOP_PROGRAM:
            return await passage.on_thread(lambda: prepare(self._bind(request)), size), False
        bound = self._bind(request)
        if quick := self._executor.prepare_quick(bound):
            return quick, True
        return await passage.on_thread(lambda: prepare(bound), size), False

    async def run(self, task: Task, quick: bool) -> tuple[Reply, Body]:
        passage, record = self._passage, self._exchange.record
        record.device, record.engine = task.job.device, task.job.engine
        passage.reservation.check_possible(task.peak_bytes)
        encoding_bytes = self._codec.negotiate(task)
        task.check_store_room()
        await passage.claim_rest(task.peak_bytes + encoding_bytes)
        if quick and encoding_bytes <= _LOOP_ENCODING:
            return self._run(task)
        size = max(passage.reservation.needed, task.work)
        return await passage.on_thread(lambda: self._run(task), size)

    def _decode_on_loop(self, body: memoryview) -> Request | None:
        if len(body) > _LOOP_BODY:
            return None
        reservation = self._passage.reservation
        before = reservation.needed

        def reserve(nbytes: int) -> None:
            if reservation.needed + nbytes > _LOOP_MEMORY:
                raise _TooMuchForTheLoopError
            reservation.claim(nbytes)

        try:
            return self._decode(body, reserve)
        except _TooMuchForTheLoopError:
            reservation.needed = before
            return None

    def _decode(self, body: memoryview, reserve: Reserve) -> Request:
        started = perf_counter()
        request = self._codec.decode(body, reserve)
        self._exchange.record.add_time("decode", started)
        return request

    def _bind(self, request: Request) -> Bound:
        self._passage.stop.check()
        tenant = self._exchange.tenant
        return self._executor.bind(self._target, self._mode, request, tenant, self._snapshot)

    def _run(self, task: Task) -> tuple[Reply, Body]:
        passage, record = self._passage, self._exchange.record
        context = RunContext(passage.reservation.allocate, passage.stop)
        reply = task.run(context, self._exchange.id)
        record.seconds["compute"] = task.seconds
        passage.stop.check()
        started = perf_counter()
        body = self._codec.encode(reply)
        record.add_time("encode", started)
        return reply, body


def _headers(exchange: Exchange, reply: Reply) -> Headers:
    seconds = exchange.record.seconds
    timing = b"queue;dur=%.3f, decode;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f" % (
        seconds.setdefault("queue", 0.0) * 1000,
        seconds["decode"] * 1000,
        seconds["compute"] * 1000,
        seconds["encode"] * 1000,
    )
    return [(b"gradwire-meta", msgspec.json.encode(reply.meta)), (b"server-timing", timing)]
