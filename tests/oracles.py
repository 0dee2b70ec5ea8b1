"""Stand-ins for networks that lose nothing, so that a test sees only the faults of the code around them."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F

from tests.plain_lattice import view_rays
from world360.engine.diffusion.vae import video_from_pixels
from world360.native.camera import Camera


class BlockVae:
    """Wan's grid of latents without its compression: each latent is its own pixels."""

    def __init__(self, scale=8, stride=4):
        self.scale, self.stride = scale, stride

    def encode(self, video):
        frames = torch.cat([video[:, :, :1]] * (self.stride - 1) + [video], 2).transpose(1, 2)
        return F.pixel_unshuffle(frames.unflatten(1, (-1, self.stride)).flatten(2, 3), self.scale).transpose(1, 2)

    def decode(self, latents):
        for index, latent in enumerate(latents.unbind(2)):
            frames = F.pixel_shuffle(latent, self.scale).unflatten(1, (self.stride, 3)).transpose(1, 2)
            yield frames if index else frames[:, :, -1:]


def true_views(panorama, plan, side):  # -> [V, 3, 1, side, side]
    """What each view of a plan shows of a panorama, sampled by OpenCV."""
    views = []
    for rotation in plan.rotations:
        places = Camera(*panorama.shape[1::-1]).pixels(view_rays(rotation, side, plan.half_width)) - 0.5
        x, y = places[..., 0], places[..., 1].clip(0, len(panorama) - 1)
        view = cv2.remap(panorama, np.float32(x), np.float32(y), cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        views.append(video_from_pixels(torch.from_numpy(view[None])))
    return torch.cat(views)


def oracle_estimate(clean, state, sigma, freedom):
    """The best estimate of a view that is `clean` plus a smooth field of deviation `freedom`, under white noise.

    Like a trained model, it mistakes noise that is repeated from cell to cell for part of the picture.
    """
    down, across = (torch.fft.fftfreq(side) for side in state.shape[-2:])
    power = torch.exp(-(down[:, None] ** 2 + across**2) / 0.05)
    power *= freedom**2 / power.mean()
    gain = (1 - sigma) * power / ((1 - sigma) ** 2 * power + sigma**2)
    return clean + torch.fft.ifft2(gain * torch.fft.fft2(state - (1 - sigma) * clean)).real
