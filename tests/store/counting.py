"""Adding to a stored number, as a client does that shares it with others."""

import gradwire


def count_up(gw, name, times):
    add = gw.program("n + 1").forward
    while times:
        try:
            add(n=gradwire.Ref(name, if_version=gw.ref(name).version), store={"out": name})
            times -= 1
        except gradwire.ConflictError:
            continue
