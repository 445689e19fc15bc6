"""MAVE and SiER in plain NumPy, from their formulas: the benchmark's baseline and the tests' reference."""

import numpy as np


def local_planes(
    X: np.ndarray, Y: np.ndarray, anchors: np.ndarray, weights: np.ndarray, ridge: float
) -> np.ndarray:
    """(A, 1 + m, q): the value and the slopes at each anchor, under its row of weights."""
    penalty, fits = ridge * np.diag(np.arange(X.shape[1] + 1) > 0), []
    for anchor, w in zip(anchors, weights, strict=True):
        design = np.column_stack([np.ones(len(X)), X - anchor])
        fits.append(np.linalg.solve(design.T * w @ design + penalty, design.T * w @ Y))
    return np.array(fits)


def kernel(index: np.ndarray, rows: np.ndarray, neighbours: int) -> np.ndarray:
    (n, k), squares = index.shape, (index**2).sum(axis=1)
    distances = (squares[rows, None] + squares - 2 * index[rows] @ index.T).clip(0)
    reach = np.partition(distances, neighbours - 1, axis=1)[:, neighbours - 1, None]
    return np.exp(-distances / np.maximum(2 * (1.2 * n ** (-1 / (k + 4))) ** 2, reach))


def opg_pass(
    Z: np.ndarray, Y: np.ndarray, rows: np.ndarray, weights: np.ndarray, ridge: float
) -> np.ndarray:
    slopes = local_planes(Z, Y, Z[rows], weights, ridge)[:, 1:]
    return np.linalg.eigh((slopes @ slopes.mT).sum(axis=0))[1][:, ::-1]


def mave_pass(
    Z: np.ndarray, Y: np.ndarray, B: np.ndarray, rows: np.ndarray, weights: np.ndarray, ridge: float
) -> np.ndarray:
    (p, k), fits = B.shape, local_planes(Z @ B, Y, Z[rows] @ B, weights, ridge)
    hessian, right = ridge * np.eye(p * k), np.zeros((p, k))
    for j, w, fit in zip(rows, weights, fits, strict=True):
        differences, slopes = Z - Z[j], fit[1:]
        hessian += np.kron(slopes @ slopes.T, differences.T * w @ differences)
        right += differences.T * w @ (Y - fit[0]) @ slopes.T
    moved = np.linalg.solve(hessian, right.T.ravel()).reshape(k, p).T
    return np.linalg.eigh(moved @ (fits[:, 1:] @ fits[:, 1:].mT).sum(axis=0) @ moved.T)[1][:, ::-1]


def mave(X: np.ndarray, y: np.ndarray, dim: int) -> np.ndarray:
    """The basis (m, dim), with as many anchors and passes as R's package takes."""
    n, k = X.shape
    values, vectors = np.linalg.eigh(np.cov(X.T, bias=True))
    whitening = vectors / np.sqrt(values)
    Z, Y, B = (X - X.mean(axis=0)) @ whitening, y[:, None] / y.std(), np.eye(k)
    rows = np.linspace(0, n - 1, min(n, 100)).astype(int)
    while k >= dim:
        for _ in range(5 if k <= 10 else 2 if k < 20 else 1):
            weights = kernel(Z @ B[:, :k], rows, 2 * k)
            B = (
                opg_pass(Z, Y, rows, weights, 1 / n)
                if k > 5
                else mave_pass(Z, Y, B[:, :k], rows, weights, 1 / n)
            )
        k = int(0.8 * k) if k > 20 else k - 1
    return whitening @ B[:, :dim]


def sier_ratios(X: np.ndarray, Y: np.ndarray, A: np.ndarray, tau: float, lam: float) -> np.ndarray:
    """SiER's objective at each column of A."""
    scores = (X - X.mean(axis=0)) @ A
    penalty = (1 - lam) * (A**2).sum(axis=0) + lam * np.abs(A).sum(axis=0) ** 2
    return ((Y.T @ scores / len(X)) ** 2).sum(axis=0) / (scores.var(axis=0) + tau * penalty)


def sier(
    X: np.ndarray, Y: np.ndarray, count: int, tau: float, lam: float, tol: float
) -> np.ndarray:
    """The components (m, count), by ADMM for each mix of the responses in turn."""
    X = (X - X.mean(axis=0)) / np.sqrt(len(X))
    G, (_, singular, V) = X.T @ Y / np.sqrt(len(X)), np.linalg.svd(X, full_matrices=False)
    rho, A = np.sqrt(tau) * singular[0], np.empty((X.shape[1], 0))
    ridge, c = tau * (1 - lam) + rho, tau * lam / rho

    def inverse(v: np.ndarray) -> np.ndarray:
        return (v - V.T @ ((V @ v).T * (singular**2 / (singular**2 + ridge))).T) / ridge

    for _ in range(count):
        C = X.T @ (X @ A)
        correction = inverse(C) @ np.linalg.inv(C.T @ inverse(C))
        mix = np.linalg.eigh(G.T @ (inverse(G) - correction @ (C.T @ inverse(G))))[1][:, -1]
        z, u = np.zeros((2, X.shape[1]))
        for _ in range(200):
            for _ in range(20_000):
                free = inverse(G @ mix + rho * (z - u))
                alpha = free - correction @ (C.T @ free)
                sizes = np.sort(np.abs(alpha + u))[::-1]
                limits = c * sizes.cumsum() / (1 + c * np.arange(1, len(sizes) + 1))
                last, z = z, alpha + u - np.clip(alpha + u, -limits.max(), limits.max())
                u += alpha - z
                if max(np.linalg.norm(alpha - z), np.linalg.norm(z - last)) <= tol * np.linalg.norm(
                    z
                ):
                    break
            last, mix = mix, G.T @ z / np.linalg.norm(G.T @ z)
            if np.linalg.norm(mix - last) <= tol:
                break
        A = np.column_stack([A, z])
    return A
