"""What the runs of a `BoxWilson` search show: the noise, the factors' effects and the gain on a path."""

from collections import defaultdict
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy import special

from screening._directions.stored import Round
from screening_kernels.linalg.products import dots, matmul

# The noise is estimated from this many of the latest rounds, since it may differ far away.
RECENT_ROUNDS = 24
LACK_OF_FIT_LEVEL = 0.01
# The levels of `shows_slope`. They are strict because every step tests again.
SLOPE_LEVEL = 0.0005
WINSORISED_LEVEL = 0.005
GAIN_LEVEL = 0.0002


class Noise(NamedTuple):
    """An estimate of the variance of one response."""

    squares: float
    df: float

    @property
    def variance(self) -> float:
        return self.squares / self.df if self.df else np.nan

    @classmethod
    def pooled(cls, parts: list["Noise"]) -> "Noise":
        return cls(sum(part.squares for part in parts), sum(part.df for part in parts))

    def exceeds(self, other: "Noise") -> bool:
        """Whether an F test finds this variance the larger. Without degrees of freedom it cannot."""
        if not self.df or not other.df:
            return False
        critical = special.fdtri(self.df, other.df, 1 - LACK_OF_FIT_LEVEL)
        return bool(self.variance > critical * other.variance)


class Effects(NamedTuple):
    """The change in the response for one step of each factor. Each is (m,)."""

    effect: np.ndarray
    se: np.ndarray
    p: np.ndarray


class Gain(NamedTuple):
    """What a path shows against its first run, the centre."""

    best: int  # the run that seems best
    rise: float  # its gain, in standard errors
    fall: float  # the loss at the run that seems worst, likewise


class Coded(NamedTuple):
    """Runs and their responses, both centred within each design, so that days may differ in level."""

    signs: np.ndarray  # (k, m)
    y: np.ndarray  # (k,)
    df: int

    @classmethod
    def of(cls, designs: list[Round]) -> "Coded":
        signs = []
        responses = []
        for design in designs:
            made, y = _made(design)
            levels = np.where(design.runs > design.runs.min(axis=0), 1.0, -1.0)[made]
            signs.append(levels - levels.mean(axis=0))
            responses.append(y - y.mean())
        y = np.concatenate(responses)
        return cls(np.vstack(signs), y, len(y) - len(designs))


def designs_by_centre(rounds: list[Round]) -> list[list[Round]]:
    """The recent designs, with those together that follow each other at the same levels."""
    designs = [past for past in rounds[-RECENT_ROUNDS:] if past.phase == "design"]
    return [list(same) for _, same in groupby(designs, lambda d: d.runs.min(axis=0).tobytes())]


def noise_of(rounds: list[Round]) -> Noise:
    """Estimate the noise from repeated centres, and the residuals of planes and of paths' parabolas.

    Residuals that clearly exceed the repeats' scatter are the surface's own shape, and are left out.
    """
    paths = [past for past in rounds[-RECENT_ROUNDS:] if past.phase == "path"]
    noise = _pure_error(paths)
    planes = [_plane_residuals(Coded.of(same)) for same in designs_by_centre(rounds)]
    parabolas = [_residuals(_parabola_hat(path), _made(path)[1]) for path in paths]
    for residuals in sorted(map(Noise.pooled, (planes, parabolas)), key=_variance_or_zero):
        if not residuals.exceeds(noise):
            noise = Noise.pooled([noise, residuals])
    return noise


def effects_of(coded: Coded, noise: Noise) -> Effects:
    """The least-squares effects if the runs can separate the factors, or else the marginal slopes."""
    signs, y, df = coded
    if np.linalg.matrix_rank(signs) == signs.shape[1]:
        inverse = np.linalg.pinv(signs)
        effect = matmul(inverse, y)
        spread = dots(inverse, inverse)
        if not noise.df:
            return _tested(effect, _lenth(effect), max(len(effect) / 3, 1))
        return _tested(effect, np.sqrt(noise.variance * spread), noise.df)
    # The other factors' effects stay in the residuals, so the standard errors allow for aliasing.
    squares = dots(signs.T, signs.T)
    squares[squares == 0] = np.nan
    effect = matmul(y, signs) / squares
    variance = np.maximum(dots(y, y) - effect**2 * squares, 0) / (df - 1 or np.nan)
    return _tested(effect, np.sqrt(variance / squares), df - 1)


def gain_of(path: Round, noise: Noise, sign: int) -> Gain:
    """Judge a path by a parabola through the responses times `sign`, or if that misfits by those."""
    made, y = _made(path)
    hat = _parabola_hat(path)
    if _residuals(hat, y).exceeds(noise):
        hat = np.eye(len(y))
    # If the centre's run failed, the nearest that did not stands in for it.
    contrasts = hat - hat[0]
    gains = sign * matmul(contrasts, y)
    t = _t(gains, np.sqrt(noise.variance * dots(contrasts, contrasts)))
    best = gains.argmax()
    return Gain(int(np.flatnonzero(made)[best]), t[best], t[gains.argmin()])


def shows_slope(designs: list[Round], paths: list[Round], noise: Noise, sign: int) -> bool:
    """Whether the designs at one centre and the latest paths show that the surface is not flat.

    The tests take the noise for normal, so one wild response could pass them. Their evidence must
    therefore remain, if weaker, once each round's most extreme response is winsorised.
    """
    calm_designs = [_winsorised(design) for design in designs]
    calm_paths = [_winsorised(path) for path in paths]
    if (
        _p_of_ascent(designs, paths, noise, sign) < SLOPE_LEVEL
        and _p_of_ascent(calm_designs, calm_paths, noise, sign) < WINSORISED_LEVEL
    ):
        return True
    # A path that passes over a top has no rising trend, but it still has a best run.
    gains = [gain_of(path, noise, sign) for path in calm_paths]
    return min(_p_of_gains(gains, noise), _p_of_gains(gains[-1:], noise)) < GAIN_LEVEL


def _winsorised(past: Round) -> Round:
    """With the response that is farthest from the median no farther than the next."""
    y = np.array(past.responses)
    deviations = y - np.nanmedian(y)
    limit = np.sort(np.abs(deviations[~np.isnan(y)]))[-2]
    return replace(past, responses=deviations.clip(-limit, limit).tolist())


def _p_of_ascent(designs: list[Round], paths: list[Round], noise: Noise, sign: int) -> float:
    """Fisher's combination of two independent tests: of the designs' plane, and of the paths' rise."""
    product = _p_of_slope(Coded.of(designs), noise) * _p_of_trend(paths, noise, sign)
    return product - special.xlogy(product, product)


def _p_of_trend(paths: list[Round], noise: Noise, sign: int) -> float:
    """The chance that lines through these paths rise so steeply on a flat surface, taken together."""
    total = 0.0
    for path in paths:
        assert path.distances is not None
        made, y = _made(path)
        distances = path.distances[made] - path.distances[made].mean()
        total += sign * dots(distances, y) / np.linalg.norm(distances)
    size = _t(np.array(total), np.sqrt(len(paths) * noise.variance))
    return special.stdtr(noise.df, -np.copysign(size, total))


def _p_of_gains(gains: list[Gain], noise: Noise) -> float:
    """About the chance that a flat surface shows such gains on these paths."""
    return special.fdtrc(len(gains), noise.df, np.mean([gain.rise**2 for gain in gains]))


def _p_of_slope(coded: Coded, noise: Noise) -> float:
    """The chance that a flat surface shows such effects, by the F test of the plane."""
    residuals = _plane_residuals(coded)
    df = coded.df - residuals.df
    explained = max(dots(coded.y, coded.y) - residuals.squares, 0) / df
    return special.fdtrc(df, noise.df, _t(np.sqrt(explained), np.sqrt(noise.variance)) ** 2)


def _made(past: Round) -> tuple[np.ndarray, np.ndarray]:
    """Which runs have a response, and those responses less the first."""
    y = np.array(past.responses)
    made = ~np.isnan(y)
    return made, y[made] - y[made][0]


def _pure_error(paths: list[Round]) -> Noise:
    repeats = defaultdict(list)
    for path in paths:
        for run, response in zip(path.runs, path.responses, strict=True):
            if not np.isnan(response):
                repeats[run.tobytes()].append(response)
    df = sum(len(same) - 1 for same in repeats.values())
    if not df:
        return Noise(0, 0)
    squares = sum(len(same) * float(np.var(same)) for same in repeats.values())
    # Rounded responses may agree by chance, which must not pass for an absence of noise.
    return Noise(max(squares, df * _resolution(np.concatenate([*repeats.values()])) ** 2 / 4), df)


def _resolution(responses: np.ndarray) -> float:
    """The unit to which the responses were rounded, or 0 if none shows."""
    spacings = np.diff(np.unique(responses))
    if not spacings.size:
        return 0
    units = spacings.min() / np.arange(1, 11)
    multiples = spacings / units[:, None]
    return units.max(where=(np.abs(multiples - multiples.round()) < 1e-6).all(axis=1), initial=0)


def _plane_residuals(coded: Coded) -> Noise:
    if coded.df <= coded.signs.shape[1]:
        return Noise(0, 0)
    slope, _, rank, _ = np.linalg.lstsq(coded.signs, coded.y)
    return Noise(float(((coded.y - matmul(coded.signs, slope)) ** 2).sum()), coded.df - int(rank))


def _parabola_hat(path: Round) -> np.ndarray:
    """The matrix that turns a path's responses into their fitted parabola, or line if they are few."""
    assert path.distances is not None
    distances = path.distances[_made(path)[0]]
    powers = np.vander(distances / distances.max(), 3 if len(distances) > 3 else 2)
    basis = np.linalg.qr(powers)[0]
    return matmul(basis, basis.T)


def _residuals(hat: np.ndarray, y: np.ndarray) -> Noise:
    return Noise(float(((y - matmul(hat, y)) ** 2).sum()), len(y) - round(hat.trace()))


def _variance_or_zero(noise: Noise) -> float:
    return noise.variance if noise.df else 0


def _lenth(effect: np.ndarray) -> np.ndarray:
    """Lenth's (1989) standard error, which takes the smaller effects for noise."""
    sizes = np.abs(effect)
    return np.full(len(effect), 1.5 * np.median(sizes[sizes <= 3.75 * np.median(sizes)]))


def _tested(effect: np.ndarray, se: np.ndarray, df: float) -> Effects:
    return Effects(effect, se, 2 * special.stdtr(df, -_t(effect, se)))


def _t(effect: np.ndarray, se: np.ndarray) -> np.ndarray:
    """The size in standard errors. Without noise, any effect is sure."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(effect == 0, 0, np.abs(effect) / se)
