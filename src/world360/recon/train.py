"""The splat trainer: what is trained on, for how long and how fast. A `Stepper` does the arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.raster_table import (
    FINEST,
    LOG_SCALE,
    LOGIT,
    MEAN,
    ROTATION,
    SH,
    splats_from_table,
    table_from_splats,
)
from world360.native.splats import SH_DC, Splats
from world360.recon.train_growth import regrow
from world360.recon.train_views import View, cut_views
from world360.recon.viewpoint import Viewpoint, pixel_sizes

VIEWPOINTS_PER_ROUND = 24  # bounds the memory that cut views take
FINEST_PIXELS = 0.3  # no splat is thinner than this in its nearest view, so none turns to a needle when magnified
MOST_LOGIT = 4.6  # opacity 0.99


class Stepper(Protocol):
    """Holds a table of splats and its Adam moments, on one device."""

    name: str

    def load(self, table: Floats) -> None: ...

    def read(self, columns: slice) -> tuple[Floats, Floats]:
        """These columns of the table, and of its mean squared gradient."""

    def rearrange(self, rows: Ints, geometry: Floats) -> None:
        """Keep `rows`, which may repeat, and replace their first columns by `geometry`."""

    def run(self, views: Sequence[View], order: Ints, gains: Floats, degree: int, rules: Floats) -> Floats:
        """Learn from `views` in `order`, each over a random background, under `adam_step`'s rules [steps, 3, width].

        Returns each view's weighted sums [views, 2, 3] of the drawn picture and of the target.
        """


@dataclass(frozen=True)
class Plan:
    rounds: int  # each cuts new views, and ends by adjusting exposure and growth
    repeats: int  # of every view in a round
    budget: int  # the most splats
    degree: int = 0  # of the harmonics, which join for the last third
    coarse_rounds: int = 0  # the first ones, at half resolution
    growth_rounds: int = 0  # the first ones, after which splats are pruned and split
    # Adam's first rates for position (in splat sizes), log scale, quaternion, logit, base colour and harmonics.
    rates: tuple[float, ...] = (0.1, 0.03, 0.01, 0.1, 0.03, 0.002)
    decay: float = 0.1  # the last rates over the first


def train(
    seeds: Splats, viewpoints: Sequence[Viewpoint], plan: Plan, stepper: Stepper, seed: int = 0
) -> Iterator[Splats]:
    """Improve `seeds` against the viewpoints' pictures, yielding after each round."""
    rng = np.random.default_rng(seed)
    table = table_from_splats(seeds.with_degree(plan.degree))
    table[:, FINEST] = np.log(FINEST_PIXELS * pixel_sizes(seeds.means, viewpoints))
    stepper.load(table)
    gains = np.ones((len(viewpoints), 3))  # what brings each viewpoint's picture to the world's exposure
    turns = rng.permutation(len(viewpoints))
    for number in range(plan.rounds):
        sources = np.roll(turns, -number * VIEWPOINTS_PER_ROUND)[:VIEWPOINTS_PER_ROUND]
        shrink = 2 if number < plan.coarse_rounds else 1
        views = [view for source in sources for view in cut_views(source, viewpoints[source], shrink, rng)]
        order = np.concatenate([rng.permutation(len(views)) for _ in range(plan.repeats)])
        rules = _rules(plan, table.shape[1], (number + np.arange(len(order)) / len(order)) / plan.rounds)
        sums = stepper.run(views, order, gains, plan.degree if 3 * number >= 2 * plan.rounds else 0, rules)
        gains = _match_exposure(gains, views, sums)
        if number < plan.growth_rounds:
            geometry, squares = stepper.read(slice(SH))
            room = max(plan.budget - len(geometry), 0) // (plan.growth_rounds - number)
            stepper.rearrange(*regrow(geometry, squares, viewpoints, min(len(geometry) + room, plan.budget)))
        yield splats_from_table(stepper.read(slice(None))[0], plan.degree)


def _rules(plan: Plan, width: int, progress: Floats) -> Floats:  # [steps] -> [steps, 3, width]
    rates, lowest, highest = np.zeros(width), np.full(width, -1e30), np.full(width, 1e30)
    ends = (MEAN, LOG_SCALE, ROTATION, LOGIT, SH, SH + 3, SH + 3 * (plan.degree + 1) ** 2)
    rates[: ends[-1]] = np.repeat(plan.rates, np.diff(ends))
    highest[LOGIT] = MOST_LOGIT
    # Many viewers keep base colour in a byte. The margin keeps black splats learning.
    lowest[SH : SH + 3], highest[SH : SH + 3] = -0.499 / SH_DC, 0.5 / SH_DC
    rules = np.tile(np.array([rates, lowest, highest], np.float32), (len(progress), 1, 1))
    rules[:, 0] *= plan.decay ** progress[:, None]
    return rules


def _match_exposure(gains: Floats, views: Sequence[View], sums: Floats) -> Floats:
    """Gains that give each picture the world's mean colour, while the median picture stays as it was taken."""
    totals = np.ones((len(gains), 2, 3))
    np.add.at(totals, [view.source for view in views], sums)
    gains = gains * totals[:, 0] / totals[:, 1]
    return gains / np.median(gains, axis=0)
