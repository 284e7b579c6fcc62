"""Gradwire as a GradBench tool: it reads one JSON message from each line, and answers on a line.

It starts a server, stores the inputs there, and reports the `compute_ms` of each call.
"""

import json
import sys
from collections.abc import Mapping
from typing import Any

import gradwire
from benchmarks.gradbench.problems import MODULES, Task
from benchmarks.serving import stored
from tests.server.process import Server


def respond(gw: gradwire.Client, message: Mapping[str, Any]) -> dict[str, Any]:
    """All of the response but its id."""
    kind = message["kind"]
    if kind == "start":
        return {"tool": "gradwire", "config": {"version": gradwire.__version__}}
    if kind not in ("define", "evaluate"):
        return {}
    module = message["module"]
    if module not in MODULES:
        return _failure(f"there is no module {module!r}, only {', '.join(MODULES)}")
    if kind == "define":
        return {"success": True}
    function, given = message["function"], message["input"]
    try:
        tasks = MODULES[module](given)
    except (KeyError, TypeError, ValueError) as error:
        return _failure(f"the input does not suit {module}: {error!r}")
    if function not in tasks:
        return _failure(f"{module} has no function {function!r}, only {', '.join(tasks)}")
    try:
        return _evaluate(gw, tasks[function], given if isinstance(given, dict) else {})
    except gradwire.Error as error:
        return _failure(str(error))


def _evaluate(gw: gradwire.Client, task: Task, runs: Mapping[str, Any]) -> dict[str, Any]:
    """The first call compiles, and is timed under that name."""
    times, left = list[float](), 1000 * runs.get("min_seconds", 0)
    with stored(gw, task.inputs) as refs:
        call = task.call(gw, refs)
        result = call()
        while len(times) < runs.get("min_runs", 1) or left > 0:
            times.append(call().meta["compute_ms"])
            left -= times[-1]
    named = [("compile", result.meta["compute_ms"]), *(("evaluate", time) for time in times)]
    timings = [{"name": name, "nanoseconds": round(1e6 * time)} for name, time in named]
    return {"success": True, "output": task.output(result), "timings": timings}


def _failure(error: str) -> dict[str, Any]:
    return {"success": False, "error": error}


def main() -> None:
    with Server("--deadline", 3600) as server, gradwire.Client(server.url) as gw:
        for message in map(json.loads, sys.stdin):
            print(json.dumps({"id": message["id"], **respond(gw, message)}), flush=True)


if __name__ == "__main__":
    main()
