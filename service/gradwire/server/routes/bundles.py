"""The routes of bundles: many stored tensors, which move together."""

from collections.abc import Mapping

from starlette.responses import Response

from gradwire import wire
from gradwire.core.changes import Change, bundle_version, check_name, member_name
from gradwire.core.store import Entry
from gradwire.server.request import HttpRequest
from gradwire.server.routes import storage
from gradwire.server.state import State
from gradwire.wire.budget import Reserve
from gradwire.wire.documents import ref_document
from gradwire.wire.query import Query
from gradwire.wire.storable import bundle_with_data
from gradwire_ops.tensor.dtypes import DType
from gradwire_ops.tensor.values import Tensor


async def put_bundle(state: State, request: HttpRequest, name: str) -> object:
    def decode(
        body: memoryview, kind: str | None, query: Query, dtype: DType | None, reserve: Reserve
    ) -> Mapping[str, Tensor]:
        sent = wire.decode_bundle(body, kind, query, state.limits, reserve)
        return bundle_with_data(sent, dtype, reserve)

    check_name(name, kind="bundle")
    conditions = storage.conditions_of(request, name, of_bundle=True)
    change = Change(request.record.tenant, {name: 0}, conditions, bundle=name)
    entries = await storage.upload(state, request, change, decode)
    version = bundle_version(entry.version for entry in entries.values())
    storage.tag_with(request, version)
    members = {key: ref_document(x.ref(member_name(name, key))) for key, x in entries.items()}
    return {"bundle": name, "version": version, "members": members}


async def get_bundle(state: State, request: HttpRequest, name: str) -> None:
    snapshot = state.store.snapshot(request.record.tenant)
    entries = (await state.use_store(lambda: snapshot.read({}, name))).members
    version = bundle_version(entry.version for entry in entries.values())
    storage.check_current(request, name, version, of_bundle=True)
    await storage.download(state, request, entries, version, wire.encode_bundle)


async def delete_bundle(state: State, request: HttpRequest, name: str) -> Response:
    conditions = storage.conditions_of(request, name, of_bundle=True)
    change: Change[Entry] = Change(request.record.tenant, {}, conditions, bundle=name)
    return await storage.delete(state, request, change)
