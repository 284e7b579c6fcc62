"""Makes small loops take the paths of large ones. Each needs a new `Runtime`."""

from gradwire_ops.control import deferring, reverse
from gradwire_ops.plan.registers import choice


def with_short_segments(monkeypatch):
    monkeypatch.setattr(reverse, "LARGEST_HISTORY", 0)
    monkeypatch.setattr(reverse, "_SHORTEST_SEGMENT", 2)
    monkeypatch.setattr(reverse, "_FEWEST_SEGMENTS", 2)
    monkeypatch.setattr(deferring, "_LARGE", 4)


def without_loop_kernels(monkeypatch):
    monkeypatch.setattr(choice, "LONGEST_STEP", -1)
