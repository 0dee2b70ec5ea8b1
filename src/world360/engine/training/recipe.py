"""The TOML file that describes a training run. Defaults are those of 360Anything's video model."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from world360.engine.diffusion.cards import Conditioning
from world360.engine.diffusion.small_transformer import Count, SmallShape
from world360.errors import InputError

RECIPES = Path(__file__).with_name("recipes")

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Amount = Annotated[float, Meta(ge=0, le=1e6)]
Whole = Annotated[int, Meta(ge=0)]
_Fov = Annotated[float, Meta(ge=5, le=170)]
_Tilt = Annotated[float, Meta(ge=0, le=90)]


class _Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Model(_Table, frozen=True):
    base: str | None = None  # a folder or hub id to fine-tune
    small: SmallShape | None = None  # a new small transformer instead, on the VAE of `base` or else on pixels
    conditioning: Conditioning = "sequence"
    circular_latents: bool = True
    lora_rank: Whole = 0  # 0 trains every weight

    def __post_init__(self) -> None:
        if not self.base and not self.small:
            raise ValueError("name a `base` model, or give the shape of a `small` one")
        if self.base and not self.base.isprintable():
            raise ValueError("a backslash in `base` was read as an escape; put a Windows path in single quotes")
        if self.small and self.lora_rank:
            raise ValueError("a new `small` model has no weights for a LoRA to adapt")


class Data(_Table, frozen=True):
    frames: Count = 81  # of a clip; 1 trains an image model
    fps: Annotated[float, Meta(ge=0.01, le=240)] = 16.0
    stored_width: Annotated[int, Meta(gt=0, multiple_of=4)] | None = None  # by default twice the widest stage's
    canonicalize: Literal["videos", "all", "none"] = "videos"
    least_motion: Amount = 0.3  # mean change of brightness, in levels of 255, over a second of video
    least_contrast: Amount = 4.0  # deviation of brightness
    captioner: str | None = None  # an image-text-to-text model, for files with no caption beside them
    caption: str = ""  # for those, if there is no captioner


class Cameras(_Table, frozen=True):
    fov: tuple[_Fov, _Fov] = (30.0, 120.0)
    pitch: _Tilt = 60.0  # each way
    roll: _Tilt = 15.0
    sweep: Annotated[float, Meta(ge=0, le=360)] = 120.0  # the most yaw that a simulated trajectory covers
    tracked: Share = 0.2  # of trajectories, if there are videos to track
    aspects: Annotated[tuple[Positive, ...], Meta(min_length=1)] = (16 / 9, 4 / 3, 1.0, 3 / 4, 9 / 16)
    source_share: Positive = 0.125  # the input's pixels over the panorama's

    def __post_init__(self) -> None:
        if self.fov[0] > self.fov[1]:
            raise ValueError("`fov` must be [least, most]")


class Augment(_Table, frozen=True):
    mirror: Share = 0.0
    colour: Share = 0.0  # the strength of changes to exposure, white balance, saturation and gamma
    light: Share = 0.0  # and of changes to contrast, and to the light on the sky against that on the ground
    swap_ground: Share = 0.0  # how often the lower half comes from another scene
    remembered: Share = 0.5  # projected: how often all that the trajectory sees is known, as from the world memory
    overlap: Share = 0.5  # projected video: how often the first frames are known whole, as in a later window
    drop_text: Share = 0.1
    drop_picture: Share = 0.1


class Objective(_Table, frozen=True):
    shift: Positive = 3.0  # of the logit-normal noise levels
    sigma_floor: Annotated[float, Meta(gt=0, le=1)] = 1e-3  # errors are divided by sigma, or this if it is more
    seen_weight: Amount = 1.0  # of the loss where the input looks


class Optimiser(_Table, frozen=True):
    name: Literal["adam", "muon"] = "adam"
    learning_rate: Positive = 1e-5
    weight_decay: Amount = 0.0
    warmup: Whole = 1000  # steps
    cooldown: Whole = 0  # last steps, over which the rate falls to nothing
    clip: Positive = 1.0
    ema: Annotated[float, Meta(ge=0, lt=1)] = 0.999


class Stage(_Table, frozen=True):
    width: Annotated[int, Meta(gt=0, multiple_of=32)]
    steps: Count
    batch: Count  # over all processes
    micro_batch: Count | None = None  # the most that one process takes at once


class Run(_Table, frozen=True):
    seed: Annotated[int, Meta(ge=0, le=2**62)] = 0
    shard: bool = False  # FSDP rather than DDP
    recompute: bool = False  # gradient checkpointing
    workers: Whole = 0  # loader processes beside each training process
    save_every: Count = 500  # steps between checkpoints and sample pictures


class Sampling(_Table, frozen=True):
    steps: Count = 50
    shift: Positive = 3.0
    text_guidance: Amount = 3.0
    image_guidance: Amount = 2.0


class Recipe(_Table, frozen=True):
    model: Model
    stages: Annotated[tuple[Stage, ...], Meta(min_length=1)]
    data: Data = Data()
    cameras: Cameras = Cameras()
    augment: Augment = Augment()
    objective: Objective = Objective()
    optimiser: Optimiser = Optimiser()
    run: Run = Run()
    sampling: Sampling = Sampling()

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    @property
    def stored_width(self) -> int:
        return self.data.stored_width or 2 * max(stage.width for stage in self.stages)

    def stage_at(self, step: int) -> tuple[Stage, int]:
        """The stage that a step belongs to, and how many examples came before the step."""
        examples = 0
        for stage in self.stages[:-1]:
            if step < stage.steps:
                return stage, examples + step * stage.batch
            step, examples = step - stage.steps, examples + stage.steps * stage.batch
        return self.stages[-1], examples + step * self.stages[-1].batch

    def rate_at(self, step: int) -> float:
        options = self.optimiser
        rising, falling = (step + 1) / max(options.warmup, 1), (self.steps - step) / max(options.cooldown, 1)
        return options.learning_rate * min(1.0, rising, falling)


def read_recipe(name: str | Path, base: str | None = None) -> Recipe:
    """A TOML file, or one of the shipped recipes by name. `base` replaces the recipe's base model."""
    shipped = {path.stem: path for path in sorted(RECIPES.glob("*.toml"))}
    path = Path(name) if Path(name).is_file() else shipped.get(str(name), Path(name))
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        if base and isinstance(tables.setdefault("model", {}), dict):
            tables["model"]["base"] = base
        return msgspec.convert(tables, Recipe)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}; the shipped recipes are {', '.join(shipped)}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text, as TOML must be; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(f"{path}: {str(error).replace('`$.', '`')}") from error
