"""Where in memory, or at which position, an access is as the loops advance."""

from gradwire_ops.backends.cpu.codegen.arguments import CHUNK_STRIDE, EXTRA, START, STRIDES, slot_at
from gradwire_ops.backends.cpu.codegen.emitter import Emitter
from gradwire_ops.backends.cpu.codegen.memory import Apart, lane_indices, offsets_along
from gradwire_ops.backends.cpu.codegen.values import Value
from gradwire_ops.plan.kernel import Stride


class Cursor:
    """One slot's run-time fields. `row` is its pointer or position at the start of the row."""

    def __init__(
        self, e: Emitter, rank: int, slot: int, inner: Stride, element: str | None
    ) -> None:
        at = slot_at(rank, slot)
        self.inner, self.element = inner, element
        self.row = e.argument(at + START, "i64" if element is None else "ptr")
        self._argument, self._first, self._rank = e.argument, at, rank

    @property
    def extra(self) -> Value:
        return self._argument(self._first + EXTRA)

    @property
    def chunk_stride(self) -> Value:
        return self._argument(self._first + CHUNK_STRIDE)

    def stride(self, axis: int) -> Value:
        return self._argument(self._first + STRIDES + axis % self._rank)

    def move(self, e: Emitter, distance: Value) -> None:
        self.row = self._plus(e, self.row, distance)

    def at(self, e: Emitter, column: Value | None, row_id: Value | None = None) -> Value:
        """One pointer if the lanes are consecutive or all the same; else one for each lane."""
        place = self.row
        if row_id is not None:
            extra = e.splat(self.extra) if row_id.lanes else self.extra
            place = self._plus(e, place, e.binary("mul", row_id, extra))
        if column is None or self.inner is Stride.ZERO:
            return place
        if self.inner is Stride.ONE and self.element is not None and not place.lanes:
            return self._plus(e, place, column)
        return self._plus(e, place, offsets_along(e, self.inner, self.stride(-1), column))

    def unguarded(
        self, e: Emitter, column: Value | None, left: Value | None, row_id: Value | None
    ) -> Value | Apart:
        """As `at`, for an access of which every lane within the row is wanted."""
        is_strided = self.inner is Stride.OTHER and not (row_id and row_id.lanes)
        if column is None or not is_strided or e.target.has_lane_masks:
            return self.at(e, column, row_id)
        start, indices = self.at(e, None, row_id), lane_indices(e, column, left)
        return Apart([self._plus(e, start, e.binary("mul", x, self.stride(-1))) for x in indices])

    def _plus(self, e: Emitter, place: Value, distance: Value) -> Value:
        if self.element is not None:
            return e.advance(place, self.element, distance)
        return e.binary("add", e.splat(place) if distance.lanes else place, distance)
