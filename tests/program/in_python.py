"""An oracle for programs: Python runs the text on NumPy, with tensors made to act as values.

A derivative is the imaginary part of a run whose inputs have tiny ones. NumPy orders complex
numbers by their real parts, so every branch goes the same way.
"""

import ast
import copy
import textwrap

import numpy as np

from gradwire_ops.program.parse import parse_program

_TINY, _SMALL = 1e-40, 1e-6


class _AsValues(ast.NodeTransformer):
    def visit_AugAssign(self, node):
        read = copy.deepcopy(node.target)
        read.ctx = ast.Load()
        return self.visit(ast.Assign([node.target], ast.BinOp(read, node.op, node.value)))

    def visit_Assign(self, node):
        changed = []
        for target in (x for root in node.targets for x in ast.walk(root)):
            if isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name):
                changed += [target.value.id] * isinstance(target.ctx, ast.Store)
                changed += [target.value.id] * (target is getattr(node.targets[0], "value", None))
        own = (f"if is_tensor({name}): {name} = own({name})" for name in changed)
        return [*(ast.parse(line).body[0] for line in own), node]


def _vmap(function, in_axes=0, out_axes=0):
    def mapped(*arguments):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(arguments)
        pairs = list(zip(arguments, axes, strict=True))
        (count,) = {x.shape[axis] for x, axis in pairs if axis is not None}
        rows = [
            function(*(x if axis is None else np.take(x, row, axis) for x, axis in pairs))
            for row in range(count)
        ]
        if not isinstance(rows[0], tuple):
            return np.stack(np.broadcast_arrays(*rows), out_axes)
        return tuple(np.stack(part, out_axes) for part in zip(*rows, strict=True))

    return mapped


def _names(is_complex):
    same = "sin cos tanh exp log sqrt sum mean stack zeros ones eye where cumsum reshape flip prod"
    return {
        **{name: getattr(np, name) for name in [*same.split(), "arange", "full", "linspace"]},
        **{name: getattr(np, name) for name in ("minimum", "maximum", "max", "min", "take")},
        "concat": np.concatenate,
        "solve": np.linalg.solve,
        "vmap": _vmap,
        "is_tensor": lambda x: isinstance(x, np.ndarray),
        "own": lambda x: x.astype(complex if is_complex and x.dtype.kind == "f" else x.dtype),
    }


def python_value(source, inputs, attrs=()):
    """The program's one result."""
    program, tree = parse_program(source), ast.parse(textwrap.dedent(source))
    if isinstance(tree.body[-1], ast.Expr):
        tree.body[-1] = ast.Return(tree.body[-1].value)
    elif not isinstance(tree.body[-1], ast.Return):
        tree.body.append(ast.Return(ast.Name(program.results[0], ast.Load())))
    given = {**inputs, **dict(attrs)}
    module = ast.parse(f"def main({', '.join(given)}): pass")
    module.body[0].body = _AsValues().visit(tree).body
    names = _names(any(np.iscomplexobj(x) for x in inputs.values()))
    exec(ast.unparse(ast.fix_missing_locations(module)), names)
    return np.asarray(names["main"](**given))


def python_tangent(source, inputs, directions, attrs=()):
    moved = {name: inputs[name] + 1j * _TINY * along for name, along in directions.items()}
    return python_value(source, inputs | moved, attrs).imag / _TINY


def python_curvature(source, inputs, first, second, attrs=()):
    """The derivative, along `second`, of the tangent along `first`."""
    ahead, behind = (
        python_tangent(
            source, inputs | {k: inputs[k] + step * v for k, v in second.items()}, first, attrs
        )
        for step in (_SMALL, -_SMALL)
    )
    return (ahead - behind) / (2 * _SMALL)
