"""From a preset, the user's options and a model's card to the way that each window is sampled."""

from dataclasses import dataclass, field

from world360.engine.diffusion.cards import Adapter, File
from world360.engine.diffusion.models import Checkpoint
from world360.engine.diffusion.sampler import Solver, shifted_sigmas, unipc_sigmas
from world360.engine.diffusion.tokens import Shortcuts
from world360.engine.settings import Settings
from world360.native.arrays import Size

_GUIDANCE = 5.0
_ADAPTER_SHIFT = 5.0  # PanoWan's and Self Forcing's alike
_DRAFT_SIZE = (512, 256)
_FEW_STEPS = 4
_STEPS = {"quality": 50, "default": 20, "draft": 8, "realtime": 4}  # without a few-step adapter


@dataclass(frozen=True)
class Recipe:
    size: Size
    sigmas: list[float]
    solver: Solver
    guidance: float
    adapters: tuple[Adapter, ...] = ()
    warped_noise: bool = False
    shortcuts: Shortcuts = field(default_factory=Shortcuts)
    float8: bool = False
    small_decoder: File | None = None


def recipe_for(settings: Settings, checkpoint: Checkpoint) -> Recipe:
    card, preset = checkpoint.card, settings.preset
    adapters = tuple(each for each in checkpoint.adapters if preset != "quality" or each.role != "few-step")
    roles = {adapter.role for adapter in adapters}
    few_step, realtime = "few-step" in roles, preset == "realtime"

    steps = _FEW_STEPS if few_step else _STEPS[preset]
    if card.steps and preset != "quality":
        steps = card.steps if preset == "default" else min(steps, card.steps)
    steps = settings.steps or steps
    guidances = (settings.guidance, 1.0 if few_step or realtime else card.guidance, _GUIDANCE)

    solver: Solver = "renoise" if few_step else "euler" if "panorama" in roles else "unipc"
    if solver == "unipc":
        scheduler = checkpoint.config("scheduler")
        sigmas = unipc_sigmas(steps, card.shift or scheduler.get("flow_shift") or scheduler.get("shift", 1.0))
    else:
        sigmas = shifted_sigmas(steps, card.shift or _ADAPTER_SHIFT)
    return Recipe(
        size=min((card.width, card.height), _DRAFT_SIZE) if preset == "draft" else (card.width, card.height),
        sigmas=sigmas,
        solver=solver,
        guidance=next(each for each in guidances if each is not None),
        adapters=adapters,
        warped_noise="panorama" in roles,
        shortcuts=Shortcuts(thin_poles=realtime, sparse=realtime),
        float8=realtime,
        small_decoder=card.small_decoder if realtime else None,
    )
