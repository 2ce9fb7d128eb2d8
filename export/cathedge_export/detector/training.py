"""Seeded, resumable training. Each round draws fresh examples and passes over them a few times."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from rich.progress import Progress

from cathedge.files import replacing
from cathedge_export.detector.examples import Example, lesson
from cathedge_export.detector.network import Detector, loss

BATCH = 16
Draw = Callable[[Generator], Example]


@dataclass(frozen=True, slots=True)
class Recipe:
    rounds: int
    examples: int = 1024  # drawn in each round
    passes: int = 5  # over each round's examples
    rate: float = 4e-3
    seed: int = 0

    def rate_at(self, progress: float) -> float:
        """A short warm-up, a plateau, and a fall to nothing over the second half."""
        return self.rate * min(progress / 0.01 + 0.02, 1.0, 2 * (1 - progress))


def train(recipe: Recipe, draw: Draw, checkpoint: Path, start: Detector | None = None) -> Detector:
    """Goes on from `checkpoint` if it exists, and rewrites it after each round."""
    torch.manual_seed(recipe.seed)
    network = (start or Detector()).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), recipe.rate, (0.9, 0.98), weight_decay=0.02, fused=True)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        network.load_state_dict(saved["network"])
        optimiser.load_state_dict(saved["optimiser"])
        done = saved["rounds"]
    steps = math.ceil(recipe.examples * recipe.passes / BATCH)
    with Progress() as progress:
        bar = progress.add_task("training", total=recipe.rounds * steps, completed=done * steps)
        for round_ in range(done, recipe.rounds):
            rng = np.random.default_rng([recipe.seed, round_])
            examples = [draw(rng) for _ in range(recipe.examples)]
            order = np.concatenate([rng.permutation(recipe.examples) for _ in range(recipe.passes)])
            total = torch.zeros(3)
            for step, batch in enumerate(np.array_split(order, steps)):
                optimiser.param_groups[0]["lr"] = recipe.rate_at((round_ + step / steps) / recipe.rounds)
                total += _step(network, optimiser, rng, [examples[index] for index in batch])
                progress.advance(bar)
            state = {"network": network.state_dict(), "optimiser": optimiser.state_dict(), "rounds": round_ + 1}
            with replacing(checkpoint) as draft:
                torch.save(state, draft)
            maps, offsets, traits = (total / steps).tolist()
            print(
                f"round {round_ + 1}/{recipe.rounds}: maps {maps:.3f}, offsets {offsets:.3f}, traits {traits:.3f}",
                flush=True,
            )
    trained: Detector = network.eval()
    return trained


def _step(network: Detector, optimiser: torch.optim.Optimizer, rng: Generator, batch: list[Example]) -> torch.Tensor:
    lessons = [lesson(rng, example) for example in batch]
    pictures, maps, traits = (
        torch.from_numpy(np.stack(arrays))
        for arrays in zip(*((one.picture, one.maps, one.traits) for one in lessons), strict=True)
    )
    losses = loss(network(pictures.contiguous(memory_format=torch.channels_last)), maps, traits)
    optimiser.zero_grad()
    torch.autograd.backward(losses.sum())
    torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0)
    optimiser.step()
    return losses.detach()
