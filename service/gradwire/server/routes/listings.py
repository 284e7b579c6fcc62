"""The routes that say what the server offers."""

from gradwire.core.listings import describe_op, describe_program
from gradwire.server.request import HttpRequest
from gradwire.server.state import State
from gradwire_ops.catalog.registry import OPS, find_op


async def list_ops(state: State, request: HttpRequest) -> object:
    return {"ops": [describe_op(op) for op in OPS.values()]}


async def get_op(state: State, request: HttpRequest, op: str) -> object:
    return describe_op(find_op(op))


async def list_programs(state: State, request: HttpRequest) -> object:
    return {"programs": [describe_program(target) for target in state.programs.values()]}


async def get_info(state: State, request: HttpRequest) -> object:
    return state.info()
