"""The rasteriser in plain PyTorch: the oracle for the Numba kernels, and the trainer's on GPUs that lack gsplat."""

from collections.abc import Sequence

import torch
from torch import Tensor

from world360.native.camera import Camera
from world360.native.raster.projection import DILATION, GUARD_BAND, MAX_OPACITY, MIN_ALPHA, NEAR
from world360.native.raster.table import LOG_SCALE, LOGIT, MEAN, ROTATION, SH
from world360.native.raster.tiles import MIN_TRANSMITTANCE
from world360.native.splats import SH_DC, sh_basis

TILE = 4
_LAYERS = 16  # tiles are blended in groups, each padded to this many splats times a power of two


def split_table(table: Tensor, degree: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Means [N, 3], quaternions [N, 4], scales [N, 3], opacities [N] and harmonics [N, K, 3]."""
    end = SH + 3 * (degree + 1) ** 2
    means, log_scales, rotations, logits, sh, _ = table.tensor_split(
        [MEAN + 3, LOG_SCALE + 3, ROTATION + 4, LOGIT + 1, end], 1
    )
    return means, rotations, log_scales.exp(), logits[:, 0].sigmoid(), sh.unflatten(1, (-1, 3))


def draw(table: Tensor, degree: int, cameras: Sequence[Camera], backgrounds: Tensor) -> Tensor:  # -> [C, 3, H, W]
    return torch.stack([_draw_one(table, degree, *each) for each in zip(cameras, backgrounds, strict=True)])


def _draw_one(table: Tensor, degree: int, camera: Camera, background: Tensor) -> Tensor:
    size = table.new_tensor(camera.size)
    with torch.no_grad():
        seen = _project(table[:, : SH + 3], 0, camera)[-1]
    centres, covariances, opacities, colours, depths, _ = _project(table[seen], degree, camera)
    xx, xy, yy = covariances[:, 0, 0], covariances[:, 0, 1], covariances[:, 1, 1]
    conics = torch.stack([yy, -xy, xx], 1) / (xx * yy - xy * xy).clamp(min=DILATION**2)[:, None]
    features = torch.cat([centres, conics, opacities[:, None], colours], 1)
    features = torch.cat([features, features.new_zeros(1, 9)])  # the last is transparent, for padding

    grid = (size / TILE).ceil().long()
    columns, rows = grid.tolist()
    with torch.no_grad():
        splats, counts = _bin(centres, _reach(covariances, opacities), depths, grid)
    starts, groups = counts.cumsum(0) - counts, (counts.clamp(min=_LAYERS) / _LAYERS).log2().ceil().long()
    within = torch.arange(TILE * TILE, device=table.device)
    image = table.new_zeros(rows * columns, TILE * TILE, 3)
    for group in groups.unique().tolist():
        tiles = (groups == group).nonzero()  # [T, 1]
        layers = torch.arange(_LAYERS << group, device=table.device)
        listed = splats[torch.where(layers < counts[tiles], starts[tiles] + layers, -1)]  # [T, L]
        x, y = tiles % columns * TILE + within % TILE + 0.5, tiles // columns * TILE + within // TILE + 0.5
        image[tiles[:, 0]] = _blend(features[listed], x, y, background)
    image = image.reshape(rows, columns, TILE, TILE, 3).permute(4, 0, 2, 1, 3).reshape(3, rows * TILE, -1)
    return image[:, : camera.height, : camera.width]


def _project(table: Tensor, degree: int, camera: Camera) -> tuple[Tensor, ...]:
    """Centres [N, 2], covariances [N, 2, 2], opacities, colours [N, 3], depths, and whether each is in the picture."""
    means, rotations, scales, opacities, sh = split_table(table, degree)
    world_from_camera, size = table.new_tensor(camera.rotation), table.new_tensor(camera.size)
    offsets = means - table.new_tensor(camera.position)
    points = offsets @ world_from_camera
    depths = points[:, 2:]
    slopes, limit = points[:, :2] / depths, GUARD_BAND * size / 2 / camera.focal
    jacobians = world_from_camera.T[:2] - slopes.clamp(-limit, limit)[..., None] * world_from_camera.T[2]  # [N, 2, 3]
    jacobians = jacobians * (camera.focal / depths)[..., None]

    unit = torch.nn.functional.normalize(rotations, dim=1)[:, None]
    real, imaginary = unit[..., :1], unit[..., 1:]
    twice = 2 * torch.linalg.cross(jacobians, imaginary)  # turn each row into the Gaussian's own axes
    spans = (jacobians + real * twice + torch.linalg.cross(twice, imaginary)) * scales[:, None]
    covariances = (spans[:, :, None] * spans[:, None]).sum(3) + DILATION * torch.eye(2).to(table)

    colours = 0.5 + SH_DC * sh[:, 0]
    if degree:
        basis = sh_basis(*torch.nn.functional.normalize(offsets.detach(), dim=1).T)[: sh.shape[1] - 1]
        colours = colours + (torch.stack(basis, 1)[..., None] * sh[:, 1:]).sum(1)
    opacities = opacities.clamp(max=MAX_OPACITY)
    seen = (depths[:, 0] > NEAR) & ((camera.focal * slopes).abs() < size / 2 + _reach(covariances, opacities)).all(1)
    return camera.focal * slopes + size / 2, covariances, opacities, colours.clamp(min=0), depths[:, 0], seen


def _reach(covariances: Tensor, opacities: Tensor) -> Tensor:  # -> [N, 2]
    """How far, across and down, a footprint is above MIN_ALPHA; NaN if nowhere."""
    return (2 * (opacities / MIN_ALPHA).log()[:, None] * covariances.diagonal(dim1=1, dim2=2)).sqrt()


def _bin(centres: Tensor, reach: Tensor, depths: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Each tile's splats, near to far, laid end to end and followed by −1; and how many each tile has."""
    order = depths.argsort(stable=True)
    first, last = (
        ((centres + side * reach)[order] / TILE).floor().clamp(min=0).minimum(grid - 1).long() for side in (-1, 1)
    )
    extent = last - first + 1
    areas = extent[:, 0] * extent[:, 1]
    owners = torch.repeat_interleave(areas)
    index = torch.arange(len(owners), device=owners.device) - (areas.cumsum(0) - areas)[owners]
    across = extent[owners, 0]
    tiles = (first[owners, 1] + index // across) * grid[0] + first[owners, 0] + index % across
    splats = torch.cat([order[owners[tiles.argsort(stable=True)]], order.new_tensor([-1])])
    return splats, tiles.bincount(minlength=int(grid[0] * grid[1]))


def _blend(features: Tensor, x: Tensor, y: Tensor, background: Tensor) -> Tensor:  # [T, L, 9], [T, P] -> [T, P, 3]
    centre_x, centre_y, xx, xy, yy, opacities = features[:, None, :, :6].unbind(-1)
    dx, dy = x[..., None] - centre_x, y[..., None] - centre_y  # [T, P, L]
    alphas = opacities * (-0.5 * (xx * dx * dx + yy * dy * dy) - xy * dx * dy).clamp(max=0).exp()
    alphas = torch.where(alphas < MIN_ALPHA, 0, alphas)
    absorbed = (-alphas).log1p()
    transmittance = (absorbed.cumsum(-1) - absorbed).exp()
    weights = torch.where(transmittance < MIN_TRANSMITTANCE, 0, alphas * transmittance)
    return weights @ features[..., 6:] + (1 - weights.sum(-1, keepdim=True)) * background
