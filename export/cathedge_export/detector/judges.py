"""Training the judges. They are fitted after the detector, to the mistakes that it really makes."""

from collections.abc import Iterator

import numpy as np
import torch
from rich.progress import track
from torch import nn

from cathedge.arrays import Floats
from cathedge.inference.backend import Backend
from cathedge.inference.bundle import Judges
from cathedge.inference.judge import Judge, JudgeWeights, Layer
from cathedge.tracking.finding import READING_FEATURES
from cathedge.tracking.matching import MATCH_FEATURES
from cathedge_export.detector.cases import Case, Moment, clip_cases, link_cases, moments, still_cases
from cathedge_kernels.records import LINK

_BATCH = 256


def fit(cases: list[Case], names: tuple[str, ...], seed: int, steps: int = 3000, width: int = 48) -> JudgeWeights:
    """Maximises the probability of the right answers among each case's answers and "none of them"."""
    torch.manual_seed(seed)
    rows = torch.from_numpy(np.concatenate([case.features for case in cases]))
    right = torch.from_numpy(np.concatenate([case.right for case in cases]))
    sizes = torch.tensor([len(case.right) for case in cases])
    starts = sizes.cumsum(0) - sizes
    mean, spread = rows.mean(0), rows.std(0) + 0.02
    rows = (rows - mean) / spread
    layers = [nn.Linear(len(names), width), nn.Linear(width, width // 2), nn.Linear(width // 2, 1)]
    network = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(cases), (_BATCH,))
        case = torch.repeat_interleave(sizes[batch])
        index = torch.arange(len(case)) + (starts[batch] - sizes[batch].cumsum(0) + sizes[batch])[case]
        # Noise on the measurements keeps a judge from trusting the simulator's fine print.
        odds = network(rows[index] + 0.15 * torch.randn(len(index), len(names)))[:, 0].clamp(-25, 25).exp()
        total, good = (torch.zeros(_BATCH).index_add(0, case, terms) for terms in (odds, odds * right[index]))
        optimiser.zero_grad()
        torch.autograd.backward((total.log1p() - torch.where(good > 0, good, 1).log()).mean())
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        layers[0].weight /= spread
        layers[0].bias -= layers[0].weight @ mean
    stored = [
        Layer(*(p.detach().double().round(decimals=5).tolist() for p in (one.weight.T, one.bias))) for one in layers
    ]
    return JudgeWeights(list(names), stored)


def train_judges(backend: Backend, backgrounds: list[Floats], clips: int, seed: int) -> Judges:
    rng = np.random.default_rng([seed, 1])

    def stills(count: int, about: str) -> Iterator[Moment]:
        """Small, so that catheters crowd each other."""
        return (next(moments(rng, backend, backgrounds, side=320)) for _ in track(range(count), about))

    link = fit([case for moment in stills(clips, "links") for case in link_cases(moment)], LINK, seed, width=32)
    link_judge, matches = Judge(link, LINK), list[Case]()
    readings = [case for moment in stills(5 * clips, "readings") for case in still_cases(rng, moment, link_judge)]
    for _ in track(range(clips), "matches"):
        more_readings, more_matches = clip_cases(rng, moments(rng, backend, backgrounds), link_judge)
        readings += more_readings
        matches += more_matches
    return Judges(link, fit(readings, READING_FEATURES, seed), fit(matches, MATCH_FEATURES, seed))
