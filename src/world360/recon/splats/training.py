"""The splat trainer: what is trained on, for how long and how fast. A `Stepper` does the arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from world360.native.arrays import Floats, Ints
from world360.native.raster.table import (
    FINEST,
    LOG_SCALE,
    LOGIT,
    MEAN,
    ROTATION,
    SH,
    splats_from_table,
    table_from_splats,
    table_width,
)
from world360.native.splats import SH_DC, Splats
from world360.recon.splats.growth import regrow
from world360.recon.splats.views import View, cut_views
from world360.recon.surface import Surface
from world360.recon.viewpoint import Viewpoint, pixel_sizes

VIEWPOINTS_PER_ROUND = 24  # bounds the memory that cut views take
FINEST_PIXELS = 0.3  # no splat is thinner than this in its nearest view, so none turns to a needle when magnified
BASE_RANGE = -0.499 / SH_DC, 0.5 / SH_DC  # many viewers keep colour in a byte; at pure black it would stop learning
MOST_GAIN = 4.0  # a black frame has no exposure that would match
MOST_LOGIT = 4.6  # opacity 0.99


class Stepper(Protocol):
    """Holds a table of splats and its Adam moments, on one device."""

    name: str

    def load(self, table: Floats, degree: int, moments: Sequence[Floats] = ()) -> None:
        """Without `moments`, Adam starts afresh."""

    def read(self, columns: slice) -> Floats: ...

    def read_moments(self, columns: slice) -> tuple[Floats, Floats]:
        """The running means of the gradient and of its square."""

    def rearrange(self, rows: Ints, geometry: Floats) -> None:
        """Keep `rows`, which may repeat, and replace their first columns by `geometry`."""

    def run(self, views: Sequence[View], order: Ints, gains: Floats, backgrounds: Floats, rules: Floats) -> Floats:
        """Learn from `views` in `order`. Each step has its background [3] and its rules for `adam_step`.

        Returns each view's weighted sums [views, 2, 3] of the drawn picture and of the target.
        """


@dataclass(frozen=True)
class Plan:
    """Shares are of the rounds, from the start."""

    rounds: int  # each cuts new views, and ends by adjusting exposure and growth
    budget: int  # the most splats
    repeats: int = 1  # of every view in a round
    degree: int = 0  # of the harmonics
    plain_share: float = 0.6  # base colour learns alone at first, so that it can stand alone in simple viewers
    coarse_share: float = 0.0  # at half resolution
    growth_share: float = 0.0
    # Adam's first rates for position (in splat sizes), log scale, quaternion, logit, base colour and harmonics.
    rates: tuple[float, ...] = (0.3, 0.1, 0.1, 0.8, 0.08, 0.0)
    decay: float = 0.2  # the last rates over the first


@dataclass(frozen=True)
class Checkpoint:
    """All that training carries from one round to the next."""

    done: int
    degree: int
    table: Floats
    moments: tuple[Floats, Floats]
    gains: Floats
    random_state: Mapping[str, Any]


class Training:
    """Improves the seeds' shapes and base colours against the viewpoints' pictures.

    Splats that all `surfaces` see through are dropped.
    """

    def __init__(
        self,
        seeds: Splats,
        viewpoints: Sequence[Viewpoint],
        plan: Plan,
        stepper: Stepper,
        surfaces: Sequence[Surface] = (),
        seed: int = 0,
    ) -> None:
        self.plan, self.stepper, self._viewpoints, self._surfaces = plan, stepper, viewpoints, surfaces
        self.done = 0  # rounds
        self._rng = np.random.default_rng(seed)
        self._turns = self._rng.permutation(len(viewpoints))
        self._gains: Floats = np.ones((len(viewpoints), 3))  # what brings each picture to the world's exposure
        self._load(seeds, 0)

    def splats(self) -> Splats:
        return splats_from_table(self.stepper.read(slice(None)), self._degree)

    def finish(self) -> Splats:
        while self.done < self.plan.rounds:
            self.run_round()
        return self.splats()

    def run_round(self) -> None:
        plan, number, rng = self.plan, self.done, self._rng
        if self._degree < plan.degree and number >= plan.plain_share * plan.rounds:
            self._load(self.splats(), plan.degree)
        sources = np.roll(self._turns, -number * VIEWPOINTS_PER_ROUND)[:VIEWPOINTS_PER_ROUND]
        shrink = 2 if number < round(plan.coarse_share * plan.rounds) else 1
        views = cut_views(self._viewpoints, sources, shrink, rng)
        order = np.concatenate([rng.permutation(len(views)) for _ in range(plan.repeats)])
        rules = _rules(plan, self._degree, (number + np.arange(len(order)) / len(order)) / plan.rounds)
        backgrounds = rng.random((len(order), 3), np.float32)  # a hole never matches them, so it closes
        sums = self.stepper.run(views, order, self._gains, backgrounds, rules)
        self._gains = _match_exposure(self._gains, views, sums)
        growth_rounds = round(plan.growth_share * plan.rounds)
        if number < growth_rounds or (growth_rounds and number == plan.rounds - 1):
            self._regrow(growth_rounds - number)
        self.done += 1

    def checkpoint(self) -> Checkpoint:
        """Its arrays may change with the next round."""
        table, moments = self.stepper.read(slice(None)), self.stepper.read_moments(slice(None))
        return Checkpoint(self.done, self._degree, table, moments, self._gains, self._rng.bit_generator.state)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Carry on from a checkpoint of a training that was made with the same arguments."""
        self.done, self._degree, self._gains = checkpoint.done, checkpoint.degree, checkpoint.gains
        self._rng.bit_generator.state = checkpoint.random_state
        self.stepper.load(checkpoint.table, checkpoint.degree, checkpoint.moments)

    def _load(self, splats: Splats, degree: int) -> None:
        table, self._degree = table_from_splats(splats.with_degree(degree)), degree
        table[:, FINEST] = np.log(FINEST_PIXELS * pixel_sizes(splats.means, self._viewpoints))
        table[:, SH : SH + 3] = table[:, SH : SH + 3].clip(*BASE_RANGE)
        self.stepper.load(table, degree)

    def _regrow(self, rounds_left: int) -> None:
        """With no rounds of growth left, splats are only dropped."""
        geometry, (_, squares) = self.stepper.read(slice(SH)), self.stepper.read_moments(slice(MEAN, LOG_SCALE))
        budget = len(geometry) + (self.plan.budget - len(geometry)) // rounds_left if rounds_left > 0 else 0
        self.stepper.rearrange(*regrow(geometry, squares, self._viewpoints, self._surfaces, budget))


def _rules(plan: Plan, degree: int, progress: Floats) -> Floats:  # [steps] -> [steps, 3, width]
    width = table_width(degree)
    rates, lowest, highest = np.zeros(width), np.full(width, -1e30), np.full(width, 1e30)
    ends = (MEAN, LOG_SCALE, ROTATION, LOGIT, SH, SH + 3, SH + 3 * (degree + 1) ** 2)
    rates[: ends[-1]] = np.repeat(plan.rates, np.diff(ends))
    highest[LOGIT] = MOST_LOGIT
    lowest[SH : SH + 3], highest[SH : SH + 3] = BASE_RANGE
    rules = np.tile(np.array([rates, lowest, highest], np.float32), (len(progress), 1, 1))
    rules[:, 0] *= plan.decay ** progress[:, None]
    return rules


def _match_exposure(gains: Floats, views: Sequence[View], sums: Floats) -> Floats:
    """Gains that give each picture the world's mean colour, while the median picture stays as it was taken."""
    totals = np.ones((len(gains), 2, 3))
    np.add.at(totals, [view.source for view in views], sums)
    gains = gains * totals[:, 0] / totals[:, 1]
    return (gains / np.median(gains, axis=0)).clip(1 / MOST_GAIN, MOST_GAIN)
