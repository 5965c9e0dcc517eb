"""The default method: find the shortcut, learn W against it, and balance the head over it.

docs/method.md explains it. It sees only the training rows' embeddings and class labels.
"""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import torch

from pairmine.mining.edges import Edges
from pairmine.mining.pull import scattered_cosines
from pairmine.projection.fitted import Classifier
from pairmine.projection.head import balanced, fit_head
from pairmine.projection.mixture import Attribute
from pairmine.projection.plain import plain_classifier
from pairmine.projection.problem import Candidate, Problem
from pairmine.projection.sample import MOST_ROWS, Sample, draw_sample
from pairmine.projection.shortcuts import Evidence, find_shortcuts
from pairmine.projection.trainer import Training, train_map
from pairmine.runtime.machine import resolve_device
from pairmine.store.sorting import group_by

# The head's C is this over the variance of its input, so that it suits any encoder.
HEAD_STRENGTH = 1.4
PULL_PARTNERS = 16


def candidates(problem: Problem, wide: bool) -> Iterator[Candidate]:
    """The default first; if `wide`, also the alternatives that a validation set can judge."""
    sample = draw_sample(problem)
    if sample is None:
        yield _plain(problem, [], "There is too little data to look for a shortcut")
        return
    found = find_shortcuts(sample.z, sample.labels)
    shortcuts = [(attribute, evidence) for attribute, evidence in found if evidence.is_shortcut]
    if shortcuts:
        yield from _against(problem, sample, shortcuts, (1, 0.2, 5) if wide else (1,))
    else:
        yield _plain(problem, sample.notes, "Found no sign of a shortcut")
    if wide:
        if shortcuts:
            yield _plain(
                problem, sample.notes, "Acting on the shortcut that was found did not help"
            )
        for count in (1, 2):
            differs = [e for _, e in found[:count]] != [e for _, e in shortcuts]
            if differs and found[0][0].conflicts(sample.labels).max() > 0.5:
                yield from _against(problem, sample, found[:count], (1, 5))


def _plain(problem: Problem, notes: list[str], why: str) -> Candidate:
    store, C = problem.store, problem.settings.C
    plain = plain_classifier(store, C, problem.settings.device) if C else problem.plain
    line = f"{why}, so W is the identity and the head is the plain one {plain}."
    return Candidate(plain, {"shortcuts": [], "C": plain.C}, [line], notes)


def _against(
    problem: Problem,
    sample: Sample,
    shortcuts: list[tuple[Attribute, Evidence]],
    strengths: tuple[float, ...],
) -> Iterator[Candidate]:
    store, settings = problem.store, problem.settings
    device = resolve_device(settings.device)
    attributes = [attribute for attribute, _ in shortcuts]
    chances = np.zeros((2, len(store)), np.float32)
    for attribute in attributes:
        each = [attribute.conflicts(sample.labels).sum(dim=1), attribute.mislabelled.sum(dim=1)]
        chances[:, sample.rows] = np.maximum(chances[:, sample.rows], torch.stack(each).numpy())
    conflicting, wrong = chances > 0.5
    push, pull = _pairs(problem, sample.rows, conflicting, wrong)
    directions = [a.value_vectors[1:] - a.value_vectors[0] for a in attributes]
    u, strength, _ = torch.linalg.svd(sample.axes @ torch.cat(directions).T, full_matrices=False)
    basis = u[:, strength > 1e-3 * strength[0]]
    # Pull pairs shrink these directions as far as they can. Push pairs stop that wherever it would
    # bring two classes closer than any were before.
    push_to = float(push.cosine.max()) if len(push) else 1.0
    training = settings.override(
        Training(push_to, 1.0, steps=150, learning_rate=0.04, weight_decay=0)
    )
    projection = train_map(store.vectors, push, pull, training, settings.seed, device, basis)

    weights = np.ones(len(store))
    if len(sample.rows) >= MOST_ROWS:  # the rows not searched have no known group
        weights[np.isin(store.labels, store.labels[sample.rows])] = 0
    weights[sample.rows] = np.prod([_weights(a, sample.labels) for a in attributes], axis=0)
    weights = balanced(store.labels, weights) * np.count_nonzero(weights) / len(weights)
    explanation = [
        f"Found a shortcut: {evidence.conflicting:.1%} of each class's rows, on average, have an "
        f"attribute that is usual in another class. Its values lie {evidence.separation:.0f} "
        f"standard deviations apart, and the classes {evidence.class_signal:.0f}."
        for _, evidence in shortcuts
    ]
    explanation.append(
        f"Learned W, a change of rank {basis.shape[1]}, from {len(push):,} push and {len(pull):,} "
        "pull pairs, and weighted the head so that those rows count as much as the usual ones."
    )
    if wrong.any():
        explanation.append(
            f"Left out {wrong.sum():,} rows that look in every way like another class."
        )
    spread = float(projection(store.vectors.unit(sample.rows[:4096])).var(dim=0).sum())
    for C in [settings.C] if settings.C else [f * HEAD_STRENGTH / spread for f in strengths]:
        head = fit_head(store.vectors, store.labels, weights, projection, C, device)
        chosen = {"shortcuts": [asdict(evidence) for _, evidence in shortcuts], "C": C}
        yield Candidate(
            Classifier(projection, head),
            chosen | asdict(training),
            explanation,
            sample.notes,
            chances,
        )


def _pairs(
    problem: Problem, searched: np.ndarray, conflicting: np.ndarray, wrong: np.ndarray
) -> tuple[Edges, Edges]:
    """The mined pairs whose labels can be trusted, and conflicting rows with usual classmates."""
    store, barred = problem.store, wrong.copy()
    barred[problem.suspects] = True
    push = problem.push[~(barred[problem.push.i] | barred[problem.push.j])]
    rng, parts = np.random.default_rng(problem.settings.seed), []
    trusted = searched[~barred[searched]]
    for _, places in group_by(store.labels[trusted]):
        members = trusted[places]
        if len(usual := members[~conflicting[members]]):
            i = np.repeat(members[conflicting[members]], PULL_PARTNERS)
            j = rng.choice(usual, len(i))
            parts.append(Edges(i, j, scattered_cosines(store.vectors, i, j)))
    return push, Edges.join(parts)


def _weights(attribute: Attribute, labels: torch.Tensor) -> np.ndarray:
    """One over the share of its class that has the row's value; nothing for a wrong label."""
    shares = attribute.shares(labels)
    usual = torch.eye(shares.shape[1])[attribute.usual].bool()
    # A cell of two or three rows is too noisy to set its own weight, so it is blended with the
    # other conflicting cells of its class.
    pooled = shares.masked_fill(usual, 0).sum(dim=1, keepdim=True) / (shares.shape[1] - 1)
    shares = shares.where(usual, (shares + pooled) / 2)
    return (attribute.chances / shares[labels]).sum(dim=1).double().numpy()
