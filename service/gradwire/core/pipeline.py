"""From a request to its reply, for the server and for `Local`."""

from collections.abc import Mapping
from functools import partial
from typing import Protocol, TypeVar

from gradwire import __version__
from gradwire.core.changes import Change, check_name
from gradwire.core.checking import check_expectations
from gradwire.core.documents import Meta
from gradwire.core.gathering import Gathered, gather, uses_store
from gradwire.core.identity import instance
from gradwire.core.members import take_members
from gradwire.core.request import Ref, Reply, Request
from gradwire.core.sizes import MIB
from gradwire.core.store import Entry, Snapshot, Store, charge_for
from gradwire.core.storing import commit
from gradwire.core.targets import Target
from gradwire.core.ticket import BRIEF_BYTES, Claim, Record, Steps, Ticket, Work
from gradwire_ops.advice import Advice, bounded
from gradwire_ops.catalog.declaring.declaration import Op
from gradwire_ops.errors import InvalidOutputError, InvalidRequestError, OverBudgetError, quoted
from gradwire_ops.interruption import interruptible
from gradwire_ops.oracle.check import Check
from gradwire_ops.oracle.comparison import Tolerance
from gradwire_ops.program.parse import PROGRAM_CACHE, Program, parse_program, parsing_bytes
from gradwire_ops.run.call import Call
from gradwire_ops.run.modes import MATRIX_MODES
from gradwire_ops.run.runtime import Job, Runtime
from gradwire_ops.tensor.values import Input, TensorSpec

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")

# Within this, encoding takes less time than handing it to a thread and back would be worth.
_BRIEF_ENCODING = MIB


class Delivery(Protocol[T_co]):
    """How one reply reaches its caller."""

    def negotiate(self, sent: Mapping[str, TensorSpec], describes: bool) -> int:
        """Choose the reply's form, and return the memory that writing it will take.

        It will carry the data of `sent`, and if it `describes`, outputs that have none.
        """

    def encode(self, reply: Reply) -> T_co: ...


class Pipeline:
    """It gives steps for a ticket to run. Nothing is stored before their last."""

    def __init__(self, runtime: Runtime, store: Store) -> None:
        self.runtime = runtime
        self.store = store

    def compute(
        self,
        ticket: Ticket,
        snapshot: Snapshot,
        target: Target,
        mode: str,
        request: Request,
        delivery: Delivery[T],
    ) -> Steps[tuple[Reply, T]]:
        """The outputs may share memory with the inputs, stored ones too, and with one another."""
        record = ticket.record
        record.begin("compute")
        definition = yield from find_definition(ticket, target, request)
        advice = (
            (yield from _read_members(record, request, target, definition, mode))
            if request.members
            else []
        )
        check_expectations(request)
        if self.store.remote and uses_store(request):
            yield Work()
        gathered = gather(request, definition, mode, snapshot, target.defaults)
        expect, ticket.stored = gathered.expect, gathered.entries
        destinations = _destinations(definition, request) if expect is None else {}
        call = call_of(definition, mode, request, gathered, destinations)

        task: Job | Check | None = None if expect else self.runtime.prepare_quick(call)
        is_brief = isinstance(task, Job) and task.is_brief
        if task is None:
            try:
                task = yield from ticket.plan(partial(self._prepare, call, request, expect))
            except OverBudgetError as error:
                raise _with_advice(error, call) from None
        job = task if isinstance(task, Job) else task.job
        record.device, record.engine = job.device, job.engine

        computed = job.outputs if task is job and not call.dry_run else {}
        sent, kept, peak = computed, {}, 0 if call.dry_run else task.peak_bytes
        if destinations and computed:
            sent = {name: spec for name, spec in computed.items() if name not in call.keep}
            kept = {name: computed[output] for name, output in destinations.items()}
            peak += sum(spec.nbytes for spec in kept.values())
        try:
            ticket.reservation.check_possible(peak)
        except OverBudgetError as error:
            raise _with_advice(error, call).at(job.origin) from None
        encoding_bytes = delivery.negotiate(sent, len(sent) < len(job.outputs))
        if kept:  # A sparse output's size is not known yet.
            charges = {n: charge_for(x) if x.layout == "dense" else 0 for n, x in kept.items()}
            self.store.check(Change(record.tenant, charges))
        yield Claim(peak + encoding_bytes)

        if not is_brief or encoding_bytes > _BRIEF_ENCODING:
            yield Work(peak + job.work + encoding_bytes)
        reply, results = Reply({}, {}), {}
        if call.dry_run:
            reply.outputs.update(job.outputs)
        elif isinstance(task, Check):
            with interruptible(ticket.stop.check):
                reply.report = dict(task.run(ticket.context))
        else:
            outputs = job.run(ticket.context)
            reply.outputs.update(outputs)
            for name, output in destinations.items():
                ticket.stop.check()
                results[name] = Entry(self.runtime.keep(outputs[output], "auto"))
                reply.outputs[output] = results[name].ref(name)

        ticket.stop.check()
        record.begin("encode")
        warnings = (
            *advice,
            *gathered.warnings,
            *job.warnings,
            *(() if task is job else task.warnings),
        )
        reply.meta = dict(_meta(record, target.name, mode, warnings))
        if job.wrt:
            reply.meta["wrt"] = list(job.wrt)
        encoded = delivery.encode(reply)
        record.begin("")
        if results:
            change = Change(record.tenant, results, gathered.conditions, renews=True)
            yield from commit(self.store, change)
        elif gathered.conditions:
            if self.store.remote:
                yield Work()
            self.store.check(Change(record.tenant, conditions=gathered.conditions))
        return reply, encoded

    def _prepare(
        self, call: Call, request: Request, expect: Mapping[str, Input] | None
    ) -> Job | Check:
        if expect is not None and not call.dry_run:
            return Check(self.runtime, call, expect, Tolerance(request.rtol, request.atol))
        try:
            return self.runtime.prepare(call)
        except InvalidOutputError as error:
            if error.output in call.keep:
                error.field = "store"
            raise


def find_definition(ticket: Ticket, target: Target, request: Request) -> Steps[Op | Program]:
    fixed, text = target.op or target.program, request.program
    if fixed is not None:
        if text is not None:
            raise InvalidRequestError(
                f"this route runs {target.name}; send a program to /v1/eval/{{mode}}", "program"
            )
        return fixed
    if text is None:
        raise InvalidRequestError("eval needs a program, such as 'sum(x * x)'", "program")
    program = PROGRAM_CACHE.get(text, count_miss=False)
    if program is None:
        yield Claim(parsing_bytes(text), is_last=False)
        program = yield from ticket.plan(partial(parse_program, text))
        ticket.reservation.unclaim(parsing_bytes(text))
    return program


def _with_advice(error: OverBudgetError, call: Call) -> OverBudgetError:
    if call.mode in MATRIX_MODES:
        error.detail += ". For a smaller matrix name fewer inputs in wrt" + (
            '; with "layout": "csr" a sum that every element shares makes the pattern dense'
            if call.layout == "csr"
            else ', or if most entries are 0 ask for "layout": "csr"'
        )
    return error


def _read_members(
    record: Record, request: Request, target: Target, definition: Op | Program, mode: str
) -> Steps[list[Advice]]:
    if (nbytes := sum(member.nbytes for member in request.members.values())) > BRIEF_BYTES:
        yield Work(nbytes)
    phase = record.begin("decode")
    advice = take_members(request, definition, mode, target.defaults)
    record.begin(phase)
    return advice


def call_of(
    definition: Op | Program,
    mode: str,
    request: Request,
    gathered: Gathered,
    destinations: Mapping[str, str],
) -> Call:
    outputs = request.outputs if request.expect is None else list(request.expect)
    if destinations:
        asked = outputs or []
        outputs = asked + [o for o in dict.fromkeys(destinations.values()) if o not in asked]
    return Call(
        definition,
        mode,
        gathered.inputs,
        request.attrs,
        outputs,
        request.device,
        request.engine,
        request.cast,
        request.dry_run,
        frozenset(destinations.values()),
        gathered.stored,
        request.wrt,
        request.layout,
        request.vmap,
        gathered.supplied,
    )


def _meta(record: Record, name: str, mode: str, warnings: tuple[Advice, ...]) -> Meta:
    meta: Meta = {
        "op": name,
        "mode": mode,
        "device": record.device,
        "engine": record.engine,
        "compute_ms": round(record.ms["compute"] * 1000) / 1000,
        "request_id": record.id,
        "instance": instance(),
        "version": __version__,
    }
    if warnings:
        meta["warnings"] = [{"code": x.code, "detail": x.detail} for x in bounded(warnings)]
    return meta


def _destinations(definition: Op | Program, request: Request) -> dict[str, str]:
    """Each name that the request will store under, and the output that goes there."""
    destinations: dict[str, str] = {}
    if isinstance(definition, Op) and definition.in_place:
        x = request.inputs.get("x")
        if isinstance(x, Ref) and request.store.get("out") != x.name:
            destinations[x.name] = "out"
    for output, name in request.store.items():
        check_name(name, f"store.{output}")
        if name in destinations:
            raise InvalidRequestError(
                f"{quoted(destinations[name])} and {quoted(output)} would both be stored as "
                f"{quoted(name)}; give each its own name",
                f"store.{output}",
            )
        destinations[name] = output
    return destinations
