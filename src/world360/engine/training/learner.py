"""One optimisation step, and all the state that it changes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch.nn.functional as F
from accelerate import Accelerator
from torch import Tensor

from world360.engine.diffusion.backbones import Condition, Text
from world360.engine.diffusion.device import lacks_memory
from world360.engine.diffusion.trained import TrainedModel
from world360.engine.diffusion.trained_text import batch_of
from world360.engine.training.examples import Batch
from world360.engine.training.muon import Muon
from world360.engine.training.recipe import Recipe
from world360.errors import InputError, ModelError, OutputError, first_line


class Learner:
    def __init__(self, model: TrainedModel, recipe: Recipe, accelerator: Accelerator) -> None:
        self.model, self.recipe, self._accelerator = model, recipe, accelerator
        self.step = 0  # how many have been taken
        options = recipe.optimiser
        self._sharded = accelerator.num_processes > 1 and (recipe.run.shard or accelerator.distributed_type == "FSDP")
        if self._sharded and options.name == "muon":
            raise InputError("muon needs whole matrices, so it cannot be sharded; use adam, or set run.shard to false")
        self._parallel = self._shard() if self._sharded else accelerator.prepare_model(model.backbone)
        self.weights = {name: each for name, each in model.backbone.network.named_parameters() if each.requires_grad}
        self.average = {name: each.detach().clone() for name, each in self.weights.items()}

        inner = {each for block in model.backbone.blocks for each in block.parameters() if each.ndim == 2}
        matrices = [each for each in self.weights.values() if options.name == "muon" and each in inner]
        others = [each for each in self.weights.values() if options.name != "muon" or each not in inner]
        rates: dict[str, Any] = {"lr": options.learning_rate, "weight_decay": options.weight_decay}
        self._optimisers: list[Any] = [Muon(matrices, **rates)] if matrices else []
        self._optimisers += [torch.optim.AdamW(others, **rates, fused=True)] if others else []

    def learn(self, batches: Sequence[Batch]) -> tuple[float, float]:
        """Take one step on this process's share of its batch. Returns the loss and the gradient's norm."""
        accelerator, options = self._accelerator, self.recipe.optimiser
        count, total = sum(len(batch.sigmas) for batch in batches), torch.zeros((), device=accelerator.device)
        for batch in batches:
            waits = batch is not batches[-1] and not self._sharded
            with accelerator.no_sync(self._parallel) if waits else nullcontext():
                loss = self.loss(batch) * (len(batch.sigmas) / count)
                loss.backward()
            total += loss.detach()
        norm = _whole(torch.nn.utils.clip_grad_norm_(self.weights.values(), options.clip))
        if not norm.isfinite():
            raise ModelError(f"training diverged at step {self.step + 1}; lower optimiser.learning_rate")
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = self.recipe.rate_at(self.step)
            optimiser.step()
            optimiser.zero_grad()
        self.step += 1
        with torch.no_grad():  # the average forgets faster at first, or the starting weights would linger in it
            kept = min(options.ema, self.step / (self.step + 9))
            torch._foreach_lerp_(list(self.average.values()), list(self.weights.values()), 1 - kept)
        return accelerator.reduce(total, "mean").item(), norm.item()

    def loss(self, batch: Batch) -> Tensor:
        """Flow matching: the error in the clean latents over sigma is the error in the velocity."""
        objective, where = self.recipe.objective, self.model.device.where
        with torch.no_grad():
            clean = self.model.coder.panoramas.encode(as_video(batch.panoramas, where))
            condition = condition_of(self.model, batch, batch.shown, batch_of(list(batch.texts), where))
        seeded = (torch.Generator().manual_seed(seed) for seed in batch.noise_seeds)
        noise = torch.stack([torch.randn(clean.shape[1:], generator=each) for each in seeded]).to(where)
        sigmas = batch.sigmas.to(where)
        levels = sigmas.view(-1, 1, 1, 1, 1)
        with self.model.device.autocast():
            estimate = self._parallel(clean.lerp(noise, levels), sigmas, condition)
        errors = ((estimate - clean) / levels.clamp(min=objective.sigma_floor)).square()
        if batch.seen is not None and objective.seen_weight != 1:
            seen = (batch.seen & batch.shown.view(-1, 1, 1, 1))[:, None].float()
            frames, height, width = clean.shape[2:]
            shares = F.adaptive_avg_pool3d(seen, (frames, height, width)).to(where)  # an Apple GPU lacks this pooling
            errors = errors * (1 + (objective.seen_weight - 1) * shares)
        return errors.mean()

    def at_width(self, width: int) -> None:
        """Make the model's card that of a stage."""
        card = msgspec.structs.replace(self.model.card, width=width, height=width // 2)
        self.model = TrainedModel(self.model.backbone, self.model.coder, card, self.model.device)

    def averaged_weights(self) -> Iterator[tuple[str, Tensor]]:
        """Every tensor of the network, whole, with the average in place of what learns. All processes must ask."""
        for name, tensor in self.model.backbone.network.state_dict().items():
            yield name, _whole(self.average.get(name, tensor))

    def save(self, folder: Path) -> None:
        from torch.distributed import checkpoint

        with _checkpointing(lambda cause: OutputError(f"{folder}: cannot be written ({first_line(cause)})")):
            checkpoint.save(self._state(), checkpoint_id=folder)

    def load(self, folder: Path, step: int) -> None:
        """Any number of processes, sharded or not, may have saved it."""
        from torch.distributed import checkpoint
        from torch.distributed.checkpoint.state_dict import set_optimizer_state_dict

        state = self._state()
        damaged = InputError(f"{folder} is damaged, or belongs to another model; delete it to go without")
        with _checkpointing(lambda _: damaged):
            checkpoint.load(state, checkpoint_id=folder)
        for index, optimiser in enumerate(self._optimisers):
            set_optimizer_state_dict(self.model.backbone, optimiser, state[f"optimiser{index}"])
        self.step = step

    def _state(self) -> dict[str, Any]:
        from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict

        states = (get_optimizer_state_dict(self.model.backbone, optimiser) for optimiser in self._optimisers)
        weights = {name: each.detach() for name, each in self.weights.items()}
        return {"weights": weights, "average": self.average} | {f"optimiser{i}": each for i, each in enumerate(states)}

    def _shard(self) -> Any:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

        backbone, device = self.model.backbone, self.model.device
        mesh = init_device_mesh(device.where.type, (self._accelerator.num_processes,))
        policy = MixedPrecisionPolicy(device.dtype, torch.float32, cast_forward_inputs=False)
        for block in backbone.blocks:
            fully_shard(block, mesh=mesh, mp_policy=policy)
        return fully_shard(backbone, mesh=mesh, reshard_after_forward=True)


def as_video(pixels: Tensor, where: torch.device) -> Tensor:  # uint8 [B, T, H, W, 3] -> [B, 3, T, H, W]
    return pixels.to(where).movedim(-1, 1) / 127.5 - 1


def condition_of(model: TrainedModel, batch: Batch, shown: Tensor, text: Text) -> Condition:
    where = model.device.where
    if batch.sources is not None:
        return model.sequence(as_video(batch.sources, where), shown, text)
    assert batch.seen is not None
    return model.projected(as_video(batch.panoramas, where), (batch.seen & shown.view(-1, 1, 1, 1)).to(where), text)


def _whole(tensor: Any) -> Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


@contextmanager
def _checkpointing(explain: Callable[[Exception], Exception]) -> Iterator[None]:
    """PyTorch wraps whatever goes wrong, even Ctrl+C or a lack of memory, which are no fault of the checkpoint's."""
    from torch.distributed.checkpoint import CheckpointException

    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is")  # of running alone
            yield
    except OSError as error:
        raise explain(error) from error
    except CheckpointException as error:
        cause, _ = next(iter(error.failures.values()))
        if not isinstance(cause, Exception) or lacks_memory(cause):
            raise cause from None
        raise explain(cause) from error
