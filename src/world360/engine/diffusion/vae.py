"""What generators ask of a VAE, and circular latents from any VAE by padding."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from world360.native.arrays import Image


class Vae(Protocol):
    @property
    def scale(self) -> int:
        """Pixels along the side of one latent."""
        ...

    def encode(self, video: Tensor) -> Tensor: ...

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        """Yield the video a few frames at a time, each piece as soon as it is ready."""
        ...


@dataclass(frozen=True)
class ImageVae:
    """One of diffusers' picture VAEs: FLUX's `AutoencoderKL` or SANA's `AutoencoderDC`."""

    model: Any

    @property
    def scale(self) -> int:
        config = self.model.config
        return 2 ** (len(config.get("block_out_channels") or config.encoder_block_out_channels) - 1)

    @property
    def _shift(self) -> float:
        return self.model.config.get("shift_factor") or 0.0

    def encode(self, video: Tensor) -> Tensor:
        encoded = self.model.encode(video[:, :, 0].to(self.model.dtype), return_dict=False)[0]
        latents = encoded if isinstance(encoded, Tensor) else encoded.mode()
        return ((latents.float() - self._shift) * self.model.config.scaling_factor)[:, :, None]

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        latents = latents[:, :, 0] / self.model.config.scaling_factor + self._shift
        yield self.model.decode(latents.to(self.model.dtype)).sample.float().clamp(-1, 1)[:, :, None]


@dataclass(frozen=True)
class PaddedVae:
    """360Anything's circular latents: continue each side with the other, run the VAE, and crop."""

    plain: Vae
    reach: int = 144  # pixels; Wan's decoder sees 138 to each side, which the paper's eighth covers only at 2048

    @property
    def scale(self) -> int:
        return self.plain.scale

    def _margin(self, columns: int) -> int:  # in latents
        return min(columns, max(columns // 8, -(-self.reach // self.scale)))

    def encode(self, video: Tensor) -> Tensor:
        margin = self._margin(video.shape[-1] // self.scale)
        return self.plain.encode(wrap_around(video, margin * self.scale))[..., margin:-margin]

    def decode(self, latents: Tensor) -> Iterator[Tensor]:
        margin = self._margin(latents.shape[-1])
        for piece in self.plain.decode(wrap_around(latents, margin)):
            yield piece[..., margin * self.scale : -margin * self.scale]


def wrap_around(values: Tensor, margin: int, dim: int = -1) -> Tensor:
    return torch.cat([values.narrow(dim, -margin, margin), values, values.narrow(dim, 0, margin)], dim)


def video_from_pixels(pixels: Tensor) -> Tensor:  # uint8 [T, H, W, 3] -> [1, 3, T, H, W]
    return pixels.permute(3, 0, 1, 2)[None].float().div_(127.5).sub_(1)


def pixels_from_video(video: Tensor) -> Image:  # [1, 3, T, H, W] -> [T, H, W, 3]
    levels = (video[0].permute(1, 2, 3, 0) * 127.5 + 127.5).round_().clamp_(0, 255)
    return levels.to(torch.uint8, memory_format=torch.contiguous_format).cpu().numpy()
