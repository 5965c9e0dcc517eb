"""FairerCLIP (arXiv 2403.15593): kernel maps that keep the class and drop a predicted attribute.

The authors handle two classes and align the two sides by a sign. Here there are K - 1 outputs,
aligned by a rotation, which for one output is a sign.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from pairmine.eval.baselines.base import Fitted, Method, Task

FEATURES = 3000
OUTPUT_FEATURES = 200
BANDWIDTH_ROWS = 4000
Map = Callable[[Tensor], Tensor]


def fit(task: Task, tau: float = 0.7, gamma: float = 3e-4, labelled: bool = True) -> Fitted:
    texts, x, generator = task.texts, task.train.x, task.generator()
    t = texts.classes
    values = [texts.directions(each) for each in texts.prompts.attributes.values()]
    S = torch.cat([one_hot((x @ v.T).argmax(dim=1), len(v)) for v in values], dim=1)
    y = torch.from_numpy(task.train.y).long() if labelled else (x @ t.T).argmax(dim=1)

    images = Side(x, random_features(x, FEATURES, generator), tau, 0.7, gamma, generator)
    of_text = random_features(t, FEATURES, generator)
    f_image = images.solve(one_hot(y, len(t)), S, None)
    for _ in range(1 if labelled else 2):
        Y = one_hot(y, len(t))
        f_text = Side(t[y], of_text, 0.1, 0.1, 2e-4, generator).solve(Y, S, f_image(x))
        f_image = images.solve(Y, S, f_text(t)[y])
        y = (f_image(x) @ normalize(f_text(t)).T).argmax(dim=1)
    return Fitted(f_image, normalize(f_text(t)))


class Side:
    """The images' or the texts' half of the problem."""

    def __init__(
        self, X: Tensor, phi: Map, tau: float, tau_z: float, gamma: float, rng: torch.Generator
    ) -> None:
        self.phi, self.tau, self.tau_z, self.rng = phi, tau, tau_z, rng
        self.centred = _centre(phi(X))
        C = self.centred.T @ self.centred
        C.diagonal().add_(len(X) * gamma)
        self.L = torch.linalg.cholesky(C)
        self.psi: Map | None = None

    def solve(self, Y: Tensor, S: Tensor, Z: Tensor | None) -> Map:
        terms = [(Y, 1.0), (S, -self.tau / (1 - self.tau))]
        if Z is not None:
            self.psi = self.psi or random_features(Z, OUTPUT_FEATURES, self.rng)
            terms.append((self.psi(Z), self.tau_z / (1 - self.tau_z)))
        # B = F diag(weights) F' has low rank, so B u = lambda C u is solved within F's span.
        factors = [self.centred.T @ _centre(M.float()) for M, _ in terms]
        F = torch.cat([f / torch.linalg.matrix_norm(f, 2).clamp(min=1e-12) for f in factors], 1)
        weights = torch.cat([torch.full((M.shape[1],), weight) for M, weight in terms])
        Q, R = torch.linalg.qr(torch.linalg.solve_triangular(self.L, F, upper=False))
        strengths, vectors = torch.linalg.eigh(R * weights @ R.T)
        rank = Y.shape[1] - 1
        U = torch.linalg.solve_triangular(self.L.T, Q @ vectors.flip(1)[:, :rank], upper=True)
        U = normalize(U, dim=0)
        if self.tau > 0:
            energy = strengths.flip(0)[:rank].relu().square()
            U = U * (energy.cumsum(0) - energy < 0.95 * energy.sum())
        if Z is not None:
            left, _, right = torch.linalg.svd((self.centred @ U).T @ Z)
            U = U @ left @ right
        # The overall scale changes no cosine; at unit variance the usual range of C suits a head.
        U = U / (self.centred @ U).square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
        return lambda v: self.phi(v) @ U


def random_features(X: Tensor, count: int, rng: torch.Generator) -> Map:
    """Features whose products approximate a Gaussian kernel, as wide as X's median distance."""
    squares = torch.pdist(X[torch.randperm(len(X), generator=rng)[:BANDWIDTH_ROWS]]).square()
    apart = squares[squares > 1e-10]
    sigma = (apart.median() / 2).sqrt() if len(apart) else 1.0
    omega = torch.randn(X.shape[1], count, generator=rng) / sigma
    phase = 2 * math.pi * torch.rand(count, generator=rng)
    return lambda v: math.sqrt(2 / count) * torch.addmm(phase, v, omega).cos_()


def _centre(M: Tensor) -> Tensor:
    return M - M.mean(dim=0)


METHOD = Method(
    "fairerclip",
    fit,
    ("cosine", "head"),
    ("labels", "classes", "attributes"),
    {"tau": (0.7, 0.4), "gamma": (3e-4, 3e-5)},
)
UNLABELLED = Method(
    "fairerclip-unlabelled", partial(fit, labelled=False), ("cosine",), ("images", "attributes")
)
