"""What the diffusion generators share: checkpoints, prompts, the flow sampler, VAEs and Wan's transformer.

`models`, `hub` and `hardware` load without torch. Videos are `[B, 3, T, H, W]` in [-1, 1], and latents are
`[B, C, t, h, w]`, normalised, in float32. A picture is a video of one frame.
"""
