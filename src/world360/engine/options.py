"""The command-line form of `Settings`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from dataclasses import fields
from typing import Any

from world360.engine.settings import GENERATOR_CHOICES, PRESETS, Settings

_FLAGS: dict[str, dict[str, Any]] = {
    "generator": {
        "choices": GENERATOR_CHOICES,
        "help": "what invents the surroundings (default: the best that runs here)",
    },
    "model": {"metavar": "FOLDER_OR_HUB_ID", "help": "a checkpoint; given alone, it picks the generator"},
    "prompt": {"metavar": "TEXT", "help": "what the surroundings should be; for sphere, 'upper | middle | lower'"},
    "preset": {"choices": PRESETS, "help": "speed against quality, of a model and of splat training"},
    "steps": {"type": int, "metavar": "N", "help": "denoising steps"},
    "guidance": {"type": float, "metavar": "G", "help": "strength of the prompt"},
    "image_guidance": {"type": float, "metavar": "G", "help": "how closely lift follows the input"},
    "attention": {"metavar": "BACKEND", "help": "a diffusers attention back end"},
    "frames": {"type": int, "metavar": "N", "help": "stop a video after N frames, or make N of a photo or prompt"},
    "width": {"type": int, "metavar": "PIXELS", "default": SUPPRESS, "help": "default: 2048, or a 360° input's own"},
    "fov": {"type": float, "metavar": "DEG", "help": "the input's horizontal field of view (default: measured)"},
    "cameras": {"metavar": "FOLDER", "help": "a COLMAP model of the input's frames, in place of tracking"},
    "surroundings": {"metavar": "IMAGE", "help": "a panorama, such as a retouched skybox.png, for what is not seen"},
    "seed": {"type": int, "metavar": "N", "help": "another seed invents other surroundings"},
    "start": {"type": float, "metavar": "S", "help": "skip the input's first S seconds"},
    "end": {"type": float, "metavar": "S", "help": "stop S seconds into the input"},
    "splats": {"action": "store_false", "help": "make the panorama only"},
    "max_splats": {"type": int, "metavar": "N", "help": "the most splats to write"},
    "camera_height": {"type": float, "metavar": "METRES", "help": "above the ground; it sets the world's scale"},
    "publish": {"metavar": "ENDPOINT", "help": "stream over ZeroMQ, as in tcp://127.0.0.1:5360"},
    "keys": {"metavar": "FOLDER", "help": "CURVE keys from `world360 keys`, to publish beyond this machine"},
    "insecure": {"action": "store_true", "help": "publish beyond this machine without keys"},
    "overwrite": {"action": "store_true", "help": "write into a folder that holds other work"},
}


def add_settings(parser: ArgumentParser, *names: str) -> None:
    """Add the flags of these `Settings` fields; with no names, of all."""
    for name in names or _FLAGS:
        flag = "--no-splats" if name == "splats" else "--" + name.replace("_", "-")
        parser.add_argument(flag, dest=name, **{"default": getattr(Settings, name)} | _FLAGS[name])


def options_from(arguments: Namespace) -> dict[str, Any]:
    """The settings among the arguments, as keywords for the Python API."""
    return {field.name: getattr(arguments, field.name) for field in fields(Settings) if field.name in arguments}


def settings_from(arguments: Namespace) -> Settings:
    return Settings(**options_from(arguments))
