"""Seeded inputs that seek out the hard places: tails, poles, roots and the ends of the range."""

import math

import numpy as np

# Poles, and the roots of sin, cos, and the derivatives of silu and gelu.
_LANDMARKS = (
    1,
    2,
    0.5,
    math.pi / 2,
    math.pi,
    1.5 * math.pi,
    1.2784645,
    2.3993573,
    0.7517915,
    2**0.5,
)


def points_for(function, dtype, count):
    """An array of about `count` finite, nonzero numbers for each of the function's inputs."""
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        if function.inputs == "x":
            columns = [_singles(rng, np.finfo(dtype), count, function)]
        else:
            columns = _pairs(rng, np.finfo(dtype), count, function)
        table = (np.abs if function.positive else np.array)(columns).astype(dtype)
    return tuple(table[:, (np.isfinite(table) & (table != 0)).all(axis=0)].copy())


def _signs(rng, count):
    return rng.choice([-1.0, 1.0], count)


def _everywhere(rng, info, count):
    return 2 ** rng.uniform(info.minexp - info.nmant, info.maxexp, count)


def _beside(rng, info, centres):
    """From one unit in the last place away, to a factor of 2."""
    count = len(centres)
    return centres * (1 + _signs(rng, count) * 2 ** -rng.uniform(1, info.nmant + 1, count))


def _singles(rng, info, count, function):
    ends = np.array([info.smallest_normal, info.max], np.float64)
    logs = abs(np.log(ends))
    # Where a power, an exponential or a Gaussian leaves the range.
    roots = np.concatenate([ends**p for p in (1, 2 / 3, 1 / 2, 2 / 5, 1 / 3, 1 / 10, 1 / 62)])
    tails = np.concatenate([logs, logs / 2, logs**0.5, (2 * logs) ** 0.5])
    share = count // 8
    sizes = np.concatenate(
        [
            _everywhere(rng, info, 2 * share),
            rng.uniform(0, 3, share),
            2 ** rng.uniform(-info.nmant - 4, 7, share),
            rng.uniform(0, 1.2 * logs[0], share // 2),
            rng.choice(tails, share) * rng.uniform(0.97, 1.08, share),
            rng.choice(roots, share) * 2 ** rng.uniform(-2, 2, share) ** 3,
            _beside(rng, info, rng.choice(_LANDMARKS + function.landmarks, share)),
            _beside(rng, info, np.ones(share // 2)),
        ]
    )
    fixed = np.array([*ends, info.smallest_subnormal, 1, 1 + info.eps, 1 - info.epsneg, 12, 20])
    return np.concatenate([sizes * _signs(rng, len(sizes)), fixed, -fixed])


def _pairs(rng, info, count, function):
    x, name = _singles(rng, info, count // 5, function), function.name
    count = len(x)
    signs = _signs(rng, count)
    pairs = [
        (x, rng.permutation(x)),
        (x, signs * _everywhere(rng, info, count)),
        (x, signs * _beside(rng, info, x)),
        (x, signs * x * 2 ** rng.normal(0, 8, count)),
    ]
    reach = rng.uniform(-1.2, 1.2, count) * info.maxexp
    if name == "pow":
        whole = np.round(rng.normal(0, 3, count))
        pairs += [
            (abs(x), reach / np.log2(abs(x))),
            (x, np.round(reach / np.log2(abs(x)))),
            (x, whole),
            (abs(x), _beside(rng, info, whole)),
            (abs(x), rng.uniform(-2, 3, count)),
        ]
    elif name == "logaddexp":
        pairs += [(x, x + reach * math.log(2)), (-abs(x), np.log(-np.expm1(-abs(x))))]
    elif name == "betaln":
        pairs += [tuple(2 ** rng.uniform(-3, 6, (2, count))) for _ in range(2)]
    else:
        edge = signs * 2 ** rng.uniform(0, info.nmant, count) * info.smallest_subnormal
        pairs += [(edge, x), (x, edge), (edge, signs * 2 ** (reach / 8)), (x, signs * 4 / edge)]
    return [np.concatenate(column) for column in zip(*pairs, strict=True)]
