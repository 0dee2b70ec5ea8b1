import numpy as np
import pytest
import torch
from diffusers import DPMSolverMultistepScheduler, FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler

from world360.engine.diffusion.sampler import guided, sample, shifted_sigmas, unipc_sigmas, warp_noise

FLOW = {"prediction_type": "flow_prediction", "use_flow_sigmas": True, "flow_shift": 3.0}
NOISE = torch.randn(1, 2, 3, 4, 8, generator=torch.Generator().manual_seed(0))


def denoise(state, sigma):
    return torch.tanh(2 * state.roll(1, -1) * (1.2 - sigma)) + 0.3 * state


def stock(scheduler, steps, **options):
    scheduler.set_timesteps(steps)
    state = NOISE
    for timestep, sigma in zip(scheduler.timesteps, scheduler.sigmas.tolist(), strict=False):
        state = scheduler.step((state - denoise(state, sigma)) / sigma, timestep, state, **options).prev_sample
    return state, scheduler.sigmas[:-1].tolist()


@pytest.mark.parametrize("steps", [1, 2, 3, 4, 8, 50])
@pytest.mark.parametrize(
    "solver, make",
    [
        ("unipc", lambda: UniPCMultistepScheduler(**FLOW)),
        ("dpm", lambda: DPMSolverMultistepScheduler(**FLOW)),
        ("euler", lambda: FlowMatchEulerDiscreteScheduler(shift=5.0)),
    ],
)
def test_solvers_equal_diffusers_schedulers(solver, make, steps):
    expected, sigmas = stock(make(), steps)
    torch.testing.assert_close(sample(denoise, lambda: NOISE, sigmas, solver), expected, atol=2e-5, rtol=0)
    if solver == "unipc":
        assert unipc_sigmas(steps, 3.0) == pytest.approx(sigmas, abs=1e-7)


def test_fresh_noise_between_steps_equals_diffusers_stochastic_euler():
    generator = torch.Generator().manual_seed(1)
    expected, sigmas = stock(FlowMatchEulerDiscreteScheduler(stochastic_sampling=True), 4, generator=generator)
    generator.manual_seed(1)
    noises = iter([NOISE, *(torch.randn(NOISE.shape, generator=generator) for _ in range(3))])
    torch.testing.assert_close(sample(denoise, lambda: next(noises), sigmas, "renoise"), expected)


def test_four_steps_are_those_that_self_forcing_was_distilled_for():
    assert shifted_sigmas(4, 5.0) == pytest.approx([1, 0.9375, 0.8333, 0.625], abs=1e-4)


def test_guidance_extrapolates_and_is_free_when_off():
    assert guided(lambda *_: torch.tensor(3.0), lambda *_: torch.tensor(1.0), 5)(NOISE, 1.0) == 11
    assert guided(denoise, None, 1) is denoise


def test_warped_noise_keeps_its_variance_and_stretches_with_latitude():
    noise = torch.randn(2000, 16, 32, generator=torch.Generator().manual_seed(0))
    warped = warp_noise(noise)
    assert (warped.var((0, 2)) - 1).abs().max() < 0.06
    likeness = (warped[..., 1:] * warped[..., :-1]).mean((0, 2))
    assert likeness[0] > 0.85 and likeness[7] < 0.3 and likeness[0] > likeness[2] > likeness[5]

    x = (np.arange(32) + 0.5 - 16) * np.cos(np.radians(90 - 2.5 * 180 / 16)) + 15.5
    row = noise[0, 2].numpy()
    expected = np.sign(np.interp(x, np.arange(32), row)) * np.sqrt(np.interp(x, np.arange(32), row**2))
    assert np.allclose(warped[0, 2], expected, atol=1e-4)
