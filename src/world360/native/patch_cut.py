"""The minimum cut of a graph in which every node has up to four neighbours."""

import numpy as np

from world360.native.arrays import Ints, Mask
from world360.native.parallel import kernel


@kernel
def minimum_cut(excess: Ints, neighbours: Ints, capacity: Ints) -> Mask:  # [N], [N, 4], [N, 4] -> [N]
    """The smallest set of nodes that minimises its summed `excess` plus the capacity of the edges that enter it.

    The edge in slot `k` comes back in slot `k ^ 1`, and a slot with no edge has no capacity. Both `excess` and
    `capacity` are used up. This is push-relabel, with every label found afresh in each round.
    """
    count = len(excess)
    distance, order = np.empty(count, np.int32), np.empty(count, np.int32)
    moved = True
    while moved:
        reached = 0
        for node in range(count):
            distance[node] = -1
            if excess[node] < 0:
                distance[node], order[reached] = 0, node
                reached += 1
        sinks, visited = reached, 0
        while visited < reached:
            node = order[visited]
            visited += 1
            for slot in range(4):
                other = neighbours[node, slot]
                if other >= 0 and distance[other] < 0 and capacity[other, slot ^ 1] > 0:
                    distance[other], order[reached] = distance[node] + 1, other
                    reached += 1

        moved = False
        for position in range(reached - 1, sinks - 1, -1):  # farthest first, so that flow gathers as it goes
            node = order[position]
            for slot in range(4):
                other = neighbours[node, slot]
                flow = min(excess[node], capacity[node, slot])
                if flow > 0 and distance[other] == distance[node] - 1:
                    excess[node] -= flow
                    excess[other] += flow
                    capacity[node, slot] -= flow
                    capacity[other, slot ^ 1] += flow
                    moved = True
    return distance >= 0
