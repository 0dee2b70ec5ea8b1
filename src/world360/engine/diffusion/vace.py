"""VACE's control: the known pixels, an empty reactive video, and the mask."""

import torch
import torch.nn.functional as F
from torch import Tensor

from world360.engine.diffusion.vae import Vae
from world360.engine.diffusion.wan_vae import FRAMES_PER_LATENT


class Controller:
    """Builds controls. The reactive half is always the encoding of plain grey, so that is encoded only once."""

    def __init__(self, vae: Vae) -> None:
        self._vae = vae
        self._grey = torch.empty(0, 0, 0, 0, 0)

    def __call__(self, video: Tensor, keep: Tensor) -> Tensor:  # [B, 3, T, H, W], bool [B, T, H, W]
        """`[B, 96, t, h, w]`, which starts with the encoding of what is kept."""
        count = video.shape[2] // FRAMES_PER_LATENT + 1
        grey, size = self._grey, tuple(side // self._vae.scale for side in video.shape[3:])
        if grey.shape[2] < count or grey.shape[3:] != size:
            grey = self._grey = self._vae.encode(video.new_zeros(()).expand(video[:1].shape))
        grey = grey[:, :, :count].expand(len(video), -1, -1, -1, -1)
        known = self._vae.encode(video * keep[:, None]) if keep.any() else grey
        frames = (2 * torch.arange(count) + 1) * keep.shape[1] // (2 * count)  # one for each latent, as VACE was taught
        mask = F.pixel_unshuffle((~keep[:, frames, None]).to(known.dtype), self._vae.scale).transpose(1, 2)
        return torch.cat([known, grey, mask], 1)
