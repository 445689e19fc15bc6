"""The p-values of a mixed model's scores."""

import numpy as np

from screening._marginal.mixed.statistics import Statistics


def tails(statistics: Statistics, response: np.ndarray, column: np.ndarray) -> np.ndarray:
    """-log10 p of some settled pairs."""
    test = statistics.test.mapped(lambda array: array[response])
    return test.neg_log10_p(statistics.score[response, column])
