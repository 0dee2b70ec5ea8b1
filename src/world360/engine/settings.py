"""Every option of a run, with its default."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The keywords of `generate_world`, which are also the flags of the command line."""

    generator: str = "auto"
    model: str | None = None  # a folder or a hub id
    prompt: str | None = None
    preset: str = "default"  # "quality", "default", "draft" or "realtime"
    steps: int | None = None
    guidance: float | None = None
    attention: str | None = None  # a diffusers attention back end
    frames: int | None = None
    width: int = 2048
    fov: float | None = None
    seed: int = 0
    start: float = 0.0
    end: float | None = None
    splats: bool = True
    max_splats: int | None = None
    camera_height: float | None = None  # metres above the ground
    publish: str | None = None
    keys: str | None = None  # a folder of CURVE keys, for publishing beyond loopback
    insecure: bool = False  # publish beyond loopback without keys
    overwrite: bool = False

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.width // 2
