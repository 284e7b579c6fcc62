"""The route for test vectors. Making them is real work, so it queues and stops like any other."""

import math

from gradwire.core.checking import read_case_options
from gradwire.core.sizes import MIB
from gradwire.server.exchange import Exchange
from gradwire.server.passage import Claim, Passage, Steps, Work
from gradwire.server.service import Service
from gradwire.wire import Body
from gradwire.wire.cases import encode_cases
from gradwire_ops.catalog.registry import find_op
from gradwire_ops.vectors.cases import make_cases

# Each case is small, whatever the attributes, and no op has more than several hundred.
_MEMORY = 8 * MIB


async def get_cases(service: Service, exchange: Exchange, op: str) -> None:
    found = find_op(op)
    options = read_case_options(found, exchange.query())

    def steps() -> Steps[bytes]:
        yield Claim(_MEMORY)
        yield Work(math.inf)
        return encode_cases(
            make_cases(
                service.runtime, found, options.dtype, options.seed, options.attrs, passage.stop
            )
        )

    with Passage(service, exchange) as passage:
        content = await passage.run(steps())
        await exchange.respond(200, Body("application/json", [content], len(content)), [])
