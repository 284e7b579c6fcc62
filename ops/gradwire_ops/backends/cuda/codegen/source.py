"""The frame of a kernel's CUDA C, and how dtypes and values are spelt in it."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from gradwire_ops.tensor.dtypes import BOOL, FLOAT32, FLOAT64, HALVES, UINT8, DType, widest

# A kernel's parameters may take 4 KiB. More words than that are passed in device memory.
MOST_WORDS = 512


def kernel_source(header: str, parameter: str, body: Iterable[str]) -> str:
    signature = f'extern "C" __global__ void __launch_bounds__(THREADS) run(const {parameter} a)'
    return "\n".join([f"#include <{header}>", signature + " {", *body, "}", ""])


def words_parameter(count: int) -> str:
    return f"Words<{count}>" if count <= MOST_WORDS else "i64*"


@cache
def routine_source(header: str, parameter: str, function: str, *template: DType | str) -> str:
    """A kernel that only calls one of the function templates in `include/`."""
    names = ", ".join(name if isinstance(name, str) else memory_type(name) for name in template)
    return kernel_source(header, parameter, [f"{function}<{names}>(a);"])


@cache
def memory_type(dtype: DType) -> str:
    if dtype in (FLOAT32, FLOAT64):
        return "float" if dtype == FLOAT32 else "double"
    return f"{'i' if dtype.kind == 'i' else 'u'}{8 * dtype.itemsize}"


def register_type(dtype: DType) -> str:
    return "bool" if dtype == BOOL else memory_type(dtype)


def literal(bits: bytes, dtype: DType) -> str:
    """By its bits, so that NaN, infinity and -0 need no spelling of their own."""
    number = f"u{8 * dtype.itemsize}({int.from_bytes(bits, 'little'):#x}ull)"
    if dtype == BOOL or dtype in HALVES:
        return f"{register_type(dtype)}({number})"
    return f"bit_cast<{memory_type(dtype)}>({number})"


class Accumulation(NamedTuple):
    """`combiner` is a struct of `scalars.cuh`, and `dtype` that of the running total."""

    combiner: str
    dtype: DType

    @classmethod
    def of(cls, combine: str, dtype: DType) -> "Accumulation":
        if dtype == BOOL:
            return cls("Min" if combine == "min" else "Max", UINT8)
        return cls(combine.title(), widest(dtype) if combine == "sum" else dtype)
