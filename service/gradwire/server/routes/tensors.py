"""The routes of single stored tensors."""

from collections.abc import Mapping

from starlette.responses import Response

from gradwire import wire
from gradwire.core.changes import Change, check_name
from gradwire.core.store import Entry
from gradwire.core.ticket import Steps, Work
from gradwire.server.admission.ticket import QueuedTicket
from gradwire.server.request import HttpRequest
from gradwire.server.routes import storage
from gradwire.server.state import State
from gradwire.wire import Body, Encoding
from gradwire.wire.budget import Reserve
from gradwire.wire.documents import ref_document
from gradwire.wire.query import Query
from gradwire.wire.storable import with_data
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.values import Tensor

_LABEL = "the tensor"


async def put_tensor(state: State, request: HttpRequest, name: str) -> object:
    def decode(
        body: memoryview, kind: str | None, query: Query, dtype: DType | None, reserve: Reserve
    ) -> Mapping[str, Tensor]:
        sent = wire.decode_tensor(body, kind, query, state.limits, reserve)
        return {name: with_data(sent, dtype, reserve)}

    check_name(name)
    conditions = storage.conditions_of(request, name, of_bundle=False)
    change = Change(request.record.tenant, {name: 0}, conditions)
    entry = (await storage.upload(state, request, change, decode))[name]
    storage.tag_with(request, entry.version)
    return ref_document(entry.ref(name))


async def get_tensor(state: State, request: HttpRequest, name: str) -> None:
    def encode(tensors: Mapping[str, Tensor], encoding: Encoding) -> Body:
        return wire.encode_tensor(tensors[_LABEL], encoding, name)

    snapshot = state.store.snapshot(request.record.tenant)
    entry = (await state.use_store(lambda: snapshot.read({"name": name}))).tensors["name"]
    storage.check_current(request, name, entry.version, of_bundle=False)
    await storage.download(state, request, {_LABEL: entry}, entry.version, encode)


async def delete_tensor(state: State, request: HttpRequest, name: str) -> Response:
    conditions = storage.conditions_of(request, name, of_bundle=False)
    change: Change[Entry] = Change(request.record.tenant, {}, conditions, deleted=name)
    return await storage.delete(state, request, change)


async def list_tensors(state: State, request: HttpRequest) -> object:
    name = dict(request.query()).get("name")

    def steps() -> Steps[object]:
        yield Work()  # A store can hold a great many names.
        return {"tensors": state.store.listing(request.record.tenant, name)}

    with QueuedTicket(state, request) as ticket:
        return await ticket.run(steps())
