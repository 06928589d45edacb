"""What an ablation found, and how sure that is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import hypot, sqrt

from footprint import Usage
from footprint.narrative import shown

_Z = 1.959964  # of a 95% interval


@dataclass(frozen=True, slots=True)
class Influence:
    """What leaving one thing out did."""

    id: str
    """An injection's id, a call's id, or a memory's injection and `#` and its number."""
    kind: str
    description: str
    outcomes: Mapping[Hashable, int]
    samples: int
    changed: int
    """How many samples differed from the recorded outcome."""
    effect: float
    """The share that differed, less the share that differed with nothing left out."""
    interval: tuple[float, float]
    """95%, by Newcombe's method, and not corrected for the number of things tried."""

    @property
    def is_clear(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


@dataclass(frozen=True, slots=True)
class Ablation:
    iteration: int
    recorded: Hashable
    control: Mapping[Hashable, int]
    """The outcomes with nothing left out."""
    ranking: Sequence[Influence]
    """Strongest first."""
    usage: Usage
    stopped: str | None
    """The name of the limit that cut the sampling short, if one did."""
    failures: Sequence[str]
    """The errors of the samples that failed, which count nowhere else."""

    def __str__(self) -> str:
        again, tries = self.control.get(self.recorded, 0), sum(self.control.values())
        width = max(map(len, ["without", *(each.id for each in self.ranking)]))
        lines = [
            f"Iteration {self.iteration} decided {shown(self.recorded)}.",
            f"With nothing left out, {again} of {tries} samples decided the same.",
            f"  {'without':{width}}  changed  effect  95% interval",
        ]
        for each in self.ranking:
            low, high = each.interval
            instead = Counter({key: n for key, n in each.outcomes.items() if key != self.recorded})
            lines.append(
                f"{'*' if each.is_clear else ' '} {each.id:{width}}  {f'{each.changed}/{each.samples}':>7}"
                f"  {each.effect:+6.2f}  {low:+.2f} to {high:+.2f}"
                + "".join(f"  {shown(key)}" for key, _ in instead.most_common(1))
            )
        if again * 2 < tries:
            lines.append("The decision seldom repeats, so this shows little. Pass a coarser outcome=.")
        if self.stopped:
            lines.append(f"The {self.stopped} limit cut the sampling short.")
        if self.failures:
            lines.append(f"{len(self.failures)} samples failed. The first: {self.failures[0]}")
        return "\n".join(lines)


def influence_of(
    id: str,
    kind: str,
    description: str,
    outcomes: Counter[Hashable],
    control: Counter[Hashable],
    recorded: Hashable,
) -> Influence:
    samples, tries = outcomes.total(), control.total()
    changed = samples - outcomes[recorded]
    effect, interval = 0.0, (-1.0, 1.0)
    if samples and tries:
        share, down, up = _wilson(changed, samples)
        noise, noise_down, noise_up = _wilson(tries - control[recorded], tries)
        effect = share - noise
        interval = effect - hypot(down, noise_up), effect + hypot(up, noise_down)
    return Influence(id, kind, description, dict(outcomes), samples, changed, effect, interval)


def _wilson(hits: int, tries: int) -> tuple[float, float, float]:
    """A share, and how far its score interval reaches below and above it."""
    share = hits / tries
    middle = (hits + _Z**2 / 2) / (tries + _Z**2)
    reach = _Z * sqrt(hits * (1 - share) + _Z**2 / 4) / (tries + _Z**2)
    return share, share - (middle - reach), middle + reach - share
