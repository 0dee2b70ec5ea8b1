import numpy as np
import torch

from tests.checkpoints import CPU, window_of
from tests.oracles import BlockVae
from tests.scenes import panorama
from world360.engine.diffusion.continuity import Anchor, Clip, held_steady
from world360.engine.diffusion.sampler import sample, shifted_sigmas
from world360.engine.diffusion.vae import pixels_from_video, video_from_pixels
from world360.engine.generators.base import Label

STILL = np.repeat(panorama(128)[None], 81, axis=0)
SIGMAS = shifted_sigmas(4, 5.0)


def held(window, decoded):
    pieces = video_from_pixels(torch.from_numpy(decoded)).split(4, 2)
    return pixels_from_video(torch.cat(list(held_steady(pieces, Clip.of(window, 4, CPU.where))), 2)).astype(float)


def test_a_model_that_fades_and_tints_neither_jumps_nor_drifts():
    fading = np.linspace(0.96, 0.9, 81)[:, None, None, None]
    decoded = (STILL - 128.0) * fading + (131, 128, 123)
    result = held(window_of(STILL, 1, 9, Label.INVENTED), decoded)
    assert np.abs(decoded[9] - STILL[8]).mean() > 3 and np.abs(np.diff(result, axis=0)).mean((1, 2, 3)).max() < 0.3
    assert np.abs(result.mean((1, 2)) - STILL[0].mean((0, 1))).max() < 0.5
    assert result[-1].std() > 0.96 * STILL[0].std() > 1.05 * decoded[-1].std()


def test_the_first_window_takes_the_colour_of_the_real_pixels():
    result = held(window_of(STILL), STILL * 0.85 + (4, 10, 25))
    assert np.abs(result - STILL).mean() < 3 < np.abs(STILL * 0.85 + (4, 10, 25) - STILL).mean() / 3


def test_something_that_has_moved_since_it_was_remembered_leaves_no_ghost():
    remembered, moving = STILL.copy(), STILL.copy()
    for frame in range(81):
        left = 2 + max(frame - 8, 0) // 2
        remembered[frame, 10:22, 2:14] = moving[frame, 10:22, left : left + 12] = (255, 0, 0)
    assert np.abs(held(window_of(remembered, 1, 9, Label.INVENTED), moving) - moving).max() <= 1


def states_seen(window):
    """The clip's true latents, the states that a denoiser of zeros is given, and the result."""
    clip, vae, states = Clip.of(window, 4, CPU.where), BlockVae(), []
    truth = vae.encode(video_from_pixels(torch.from_numpy(STILL)))
    anchor = Anchor.of(clip, vae.encode(clip.video() * clip.keep), vae, SIGMAS, torch.nn.AvgPool3d((1, 8, 8)))

    def denoise(state, sigma):
        states.append((sigma, state))
        return torch.zeros_like(state)

    return truth, states, sample(anchor.holding(denoise), lambda: torch.zeros_like(truth), SIGMAS, "renoise")


def test_invented_memory_seeds_the_noise_and_the_overlap_is_pinned():
    truth, states, result = states_seen(window_of(STILL, 1, 9, Label.INVENTED))
    assert [sigma for sigma, _ in states] == SIGMAS[1:]  # the seed stands in for the first step
    torch.testing.assert_close(states[0][1], (1 - SIGMAS[1]) * truth)
    assert result[:, :, :3].equal(truth[:, :, :3]) and not result[:, :, 3:].any()  # the rest is the model's to move


def test_a_hole_in_the_memory_is_left_to_the_model():
    window = window_of(STILL, 1, 9, Label.INVENTED)
    window.labels[9:, :16] = Label.EMPTY
    truth, states, _ = states_seen(window)
    assert len(states) == 4 and not states[1][1][:, :, 3:, :2].any()
    torch.testing.assert_close(states[1][1][:, :, :, 2:], (1 - SIGMAS[1]) * truth[:, :, :, 2:])
