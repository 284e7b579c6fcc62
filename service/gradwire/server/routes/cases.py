"""The routes for test vectors. Making them is real work, so it queues and stops like any other."""

import math
from collections.abc import Callable, Iterator

from gradwire.core.checking import read_case_options, read_program_request
from gradwire.core.members import take_members
from gradwire.core.sizes import MIB
from gradwire.core.ticket import Claim, Steps, Ticket, Work
from gradwire.server.admission.ticket import QueuedTicket
from gradwire.server.request import HttpRequest
from gradwire.server.routes.codec import NativeCodec, unpack
from gradwire.server.state import State
from gradwire.wire import Body
from gradwire.wire.cases import encode_case, joined_cases
from gradwire_ops.catalog.registry import find_op
from gradwire_ops.oracle.answers import Case, Means
from gradwire_ops.oracle.cases import op_cases, program_cases
from gradwire_ops.program.parse import parsing_bytes

# In JSON, the cases of one scene of this size come to hundreds of megabytes.
_MOST_ITEMS = 2**21
# Waited for, so that a busy server delays the request and does not refuse it.
_FIRST_CASES = 4 * MIB
# An element of the case in hand: as a complex128, and as text before and after joining.
_BYTES_PER_ITEM = 128


async def get_op_cases(state: State, request: HttpRequest, op: str) -> None:
    found = find_op(op)
    options = read_case_options(found, request.query())
    with QueuedTicket(state, request) as ticket:
        steps = _encoded(state, ticket, 0, lambda means: op_cases(means, found, options))
        await request.respond(await ticket.run(steps))


async def post_program_cases(state: State, request: HttpRequest) -> None:
    query = request.query()
    seeds = [text for name, text in query if name == "seed"]
    codec = NativeCodec(request, None, state.limits, [pair for pair in query if pair[0] != "seed"])

    def steps(body: memoryview) -> Steps[Body]:
        body = yield from unpack(ticket, request, body, codec.body_limit)
        asked = codec.decode(body, ticket.reserve)
        take_members(asked, None, "forward")
        ticket.record.begin("")

        def make(means: Means) -> Iterator[Case]:
            return program_cases(means, *read_program_request(asked, seeds))

        return (yield from _encoded(state, ticket, parsing_bytes(asked.program or ""), make))

    with QueuedTicket(state, request) as ticket:
        await request.respond(await ticket.run(steps(await ticket.read_body(codec.body_limit))))


def _encoded(
    state: State, ticket: Ticket, parsing: int, make: Callable[[Means], Iterator[Case]]
) -> Steps[Body]:
    """Only the text is kept of each case, so the claim grows by that."""
    encoded: list[bytes] = []
    held = claimed = 0

    def reserve(items: int, working_bytes: int) -> None:
        nonlocal claimed
        needed = max(claimed, held + items * _BYTES_PER_ITEM + working_bytes)
        ticket.reserve(needed - claimed)
        claimed = needed

    yield Claim(_FIRST_CASES + parsing)
    yield Work(math.inf)
    with ticket.planning():
        cases = make(Means(state.runtime, _MOST_ITEMS, ticket.stop, reserve))
    while True:
        with ticket.planning():  # For each case, since only the caches keep its graphs.
            case = next(cases, None)
        if case is None:
            pieces = joined_cases(encoded)
            return Body("application/json", [*pieces], sum(map(len, pieces)))
        encoded.append(encode_case(case))
        held += len(encoded[-1])
