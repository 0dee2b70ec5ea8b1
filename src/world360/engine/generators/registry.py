"""Choosing and loading the generator that the settings ask for."""

import logging
import pkgutil

from world360.engine.diffusion.hardware import wan_obstacle
from world360.engine.generators.base import Generator
from world360.engine.settings import GENERATORS, Settings
from world360.errors import ModelError
from world360.report import Finding, Report

logger = logging.getLogger(__name__)

_NEED_INPUT = ("patch", "mini")
_MODEL_SETTINGS = ("prompt", "steps", "guidance", "image_guidance", "attention")


def load_generator(settings: Settings, report: Report, *, has_input: bool) -> Generator:
    """A generator that is asked for by name runs or fails; only `auto` chooses."""
    choice, reason = settings.generator, "as asked"
    if choice == "auto":
        choice, reason = _choose(settings)
    if not has_input and choice in _NEED_INPUT:
        raise ModelError(f"a prompt alone needs a GPU or --model, but the generator is {choice} ({reason})")
    if choice == "patch":
        _check_patch(settings, report)
    name = choice if isinstance(choice, str) else choice.name
    logger.info("Generator: %s, %s", name, reason)
    report.findings["surroundings"] = Finding(name, False, f"invented by {name}, {reason}")
    return pkgutil.resolve_name(GENERATORS[choice])(settings) if isinstance(choice, str) else choice


def _choose(settings: Settings) -> tuple[str, str]:
    if settings.model:
        from world360.engine.diffusion.models import generator_for

        return generator_for(settings.model), "which fits the model"
    obstacle = wan_obstacle()
    return ("patch", f"as wan cannot run here: {obstacle}") if obstacle else ("wan", "as this GPU can run it")


def _check_patch(settings: Settings, report: Report) -> None:
    if settings.model:
        raise ModelError(f"{settings.model}: the patch generator takes no model")
    unused = [name for name in _MODEL_SETTINGS if getattr(settings, name) != getattr(Settings, name)]
    if unused:
        report.note(f"The patch generator copies from the input, and has no use for: {', '.join(unused)}.")
