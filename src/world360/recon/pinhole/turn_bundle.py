"""Bundle adjustment of a camera that only turns: every view's rotation, and one focal length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from world360.native.arrays import Floats
from world360.recon.pinhole.turns import Matches, linearise
from world360.recon.rotations import rotation_from_vector

_LEAST_NOISE = 0.05  # pixels; no pair of views is trusted more than this
_SLACK = 0.01  # the weight left to made-up links while the lens is sought
_CORRELATION = 3.0  # how much worse a focal length is than independent errors would make it


@dataclass(frozen=True)
class Link:
    """Matches between two views."""

    first: int
    second: int
    matches: Matches
    observed: bool = True  # False for made-up matches that hold a rotation in place but say nothing about the lens


@dataclass(frozen=True)
class Bundle:
    rotations: Floats  # [V, 3, 3]
    focal: float
    focal_sigma: float  # of log focal, from the matches alone


def adjust(rotations: Floats, focal: float, links: Sequence[Link], imposed: float | None = None) -> Bundle:
    """Refine `rotations` (world_from_camera; the first stays) and `focal`. The links must join all the views.

    With an `imposed` focal length, the rotations are moved from fitting `focal` to fitting that.
    """
    if not links:
        return Bundle(rotations, imposed or focal, math.inf)
    matches = Matches(
        *(np.concatenate([getattr(link.matches, name) for link in links]) for name in vars(links[0].matches))
    )
    counts = np.array([len(link.matches) for link in links])
    starts, owner = np.cumsum(counts) - counts, np.repeat(np.arange(len(links)), counts)
    first, second = np.array([(link.first, link.second) for link in links]).T
    observed = np.array([link.observed for link in links])
    unknowns = np.column_stack([3 * first[:, None] + np.arange(3), 3 * second[:, None] + np.arange(3), 0 * first - 1])
    start_focal = focal

    for round_ in range(12):
        terms = linearise(matches, (rotations[first].swapaxes(1, 2) @ rotations[second])[owner], focal)
        terms = np.delete(terms, 4, axis=2)  # no zoom
        terms[~observed[owner], :, 3] = 0
        if not round_ or imposed in (None, start_focal):  # the misfit of an imposed lens is shared by all links
            # Each link is weighed by its own scatter, so that one with parallax or blur counts for little.
            squared = np.square(terms[..., 4]).sum(axis=1) * matches.weight * observed[owner]
            variance = np.square(np.add.reduceat(np.sqrt(squared), starts) / counts) + _LEAST_NOISE**2
            weights = matches.weight / (variance[owner] + squared / 2)
            if imposed is None:  # no lens closes a loop over made-up links, so its gap would pull on the lens for ever
                weights = np.where(observed[owner], weights, _SLACK * matches.weight)
        weighted = terms * np.sqrt(weights)[:, None, None]
        blocks = np.array([rows.T @ rows for rows in np.split(weighted.reshape(-1, 5), 2 * starts[1:])])  # [L, 5, 5]

        spread = np.zeros((len(links), 4, 7))  # from both views' turns and log focal, to the link's
        spread[:, :3, 3:6] = rotations[first].swapaxes(1, 2)
        spread[:, :3, :3], spread[:, 3, 6] = -spread[:, :3, 3:6], 1
        normal, gradient = np.eye(3 * len(rotations) + 1) * 1e-3, np.zeros(3 * len(rotations) + 1)
        np.add.at(normal, (unknowns[:, :, None], unknowns[:, None]), spread.swapaxes(1, 2) @ blocks[:, :4, :4] @ spread)
        np.add.at(gradient, unknowns, (spread.swapaxes(1, 2) @ blocks[:, :4, 4:])[..., 0])

        by_error, by_focal = np.linalg.solve(normal[3:-1, 3:-1], np.column_stack([gradient, normal[-1]])[3:-1]).T
        information = max(normal[-1, -1] - normal[-1, 3:-1] @ by_focal, 1e-9)
        pull = gradient[-1] - normal[-1, 3:-1] @ by_error + math.log(focal / start_focal)
        zoom = math.log(imposed / focal) if imposed else float(np.clip(-pull / (information + 1), -0.3, 0.3))
        steps = np.vstack([np.zeros(3), -(by_error + by_focal * zoom).reshape(-1, 3)])
        rotations = np.array([rotation_from_vector(step) for step in steps]) @ rotations
        focal = imposed or focal * math.exp(zoom)
        if abs(zoom) < 1e-4 and np.abs(steps).max() < 1e-4:
            break
    return Bundle(rotations, focal, _focal_sigma(blocks[observed], information))


def _focal_sigma(blocks: Floats, information: float) -> float:
    """From the noise of the matches, and from how much the links disagree about the lens."""
    coupling = np.linalg.solve(blocks[:, :3, :3] + 1e-3 * np.eye(3), blocks[:, :3, 3:4])[..., 0]
    pulls = blocks[:, 3, 4] - (coupling * blocks[:, :3, 4]).sum(axis=1)
    return math.sqrt(_CORRELATION**2 / information + np.square(pulls).sum() / information**2)
