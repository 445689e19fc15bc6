"""Whether a plain scan is inflated beyond chance, which is when `kinship="auto"` acts.

Linked columns rise and fall together, so chance moves λ far more than their number suggests. Scans
of shuffled responses, which keep the linkage and lose the relatives, show by how much.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from screening._data.problems import Problems
from screening._marginal.hits import INFLATION_ERROR
from screening._marginal.methods import PEARSON
from screening._runtime.resources import Resources
from screening_kernels.linalg.row_groups import groups_at
from screening_kernels.marginal.selection import Rule

# The chance of a needless mixed model, for a whole call on unrelated rows.
LEVEL = 0.01
# Up to this λ, p = 5 × 10⁻⁸ is reached under 1.4 times too often.
HARMLESS = 1.02
SHUFFLES = 32
SAMPLED_COLUMNS = 2**13


def is_inflated(problems: Problems, inflation: np.ndarray, resources: Resources) -> bool:
    """From λ (q,) of the responses of one matrix. The largest is judged."""
    level = LEVEL / inflation.size
    if_independent = 1 - special.ndtri(level) * INFLATION_ERROR / problems.columns**0.5
    inflation = np.nan_to_num(inflation)
    worst = int(inflation.argmax())
    if inflation[worst] <= max(HARMLESS, if_independent):
        return False
    # A mean of squares is nearly normal on the scale of its cube root (Wilson and Hilferty 1931).
    shuffled = np.cbrt(_shuffled_inflation(problems, worst, resources))
    spread = shuffled.std(ddof=1) * (1 + 1 / SHUFFLES) ** 0.5
    limit = shuffled.mean() - special.stdtrit(SHUFFLES - 1, level) * spread
    return bool(np.cbrt(inflation[worst]) > limit)


def _shuffled_inflation(problems: Problems, response: int, resources: Resources) -> np.ndarray:
    """λ for shuffles of one response's residuals, beside the same covariates."""
    one = problems.part(slice(0, 1), slice(response, response + 1))
    used = one.used[0, 0]
    residuals = groups_at(one.row_groups(), (0, 0)).residuals(np.nan_to_num(one.y[0]))[:, used]
    y = np.full((1, SHUFFLES, len(used)), np.nan)
    y[0][:, used] = np.random.default_rng(0).permuted(residuals.repeat(SHUFFLES, axis=0), axis=1)
    shuffled = replace(one, y=y, responses=slice(0, SHUFFLES), batch=(SHUFFLES,))
    stride = 1 << max(problems.columns // SAMPLED_COLUMNS, 1).bit_length() - 1
    inflation = PEARSON._scoring(shuffled, resources, tested=True).best(Rule(1), stride).inflation
    assert inflation is not None
    return inflation
