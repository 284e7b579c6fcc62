"""An order of nodes in which a tensor is read, wherever that can be, before it is overwritten."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from heapq import heappop, heappush

from gradwire_ops.graph.node import Node


def overwriting_last(order: Sequence[Node]) -> Sequence[Node]:
    """The same nodes, still inputs first. One that overwrites waits until no other can go on."""
    if not any(node.op.overwrites(node) for node in order):
        return order
    places = {node: at for at, node in enumerate(order)}
    users = defaultdict[Node, list[Node]](list)
    for node in order:
        for source in set(node.inputs):
            users[source].append(node)
    missing = {node: len(places.keys() & node.inputs) for node in order}
    unread = Counter({source: len(nodes) for source, nodes in users.items()})
    ready = [at for node, at in places.items() if not missing[node]]
    waiting: dict[Node, None] = {}
    found: list[Node] = []

    def is_last_user(node: Node) -> bool:
        return all(unread[source] == 1 for source in node.inputs[: node.op.overwrites(node)])

    while ready or waiting:
        if ready:
            node = order[heappop(ready)]
            if not is_last_user(node):
                waiting[node] = None
                continue
        else:
            node = next(filter(is_last_user, waiting), next(iter(waiting)))
            del waiting[node]
        found.append(node)
        unread.subtract(set(node.inputs))
        for user in users[node]:
            missing[user] -= 1
            if not missing[user]:
                heappush(ready, places[user])
    return found
