"""The default method: find the shortcuts, learn W against them, and balance the head over them.

docs/method.md explains it. It sees only the training rows' embeddings and class labels.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np
import torch

from pairmine.mining.edges import Edges
from pairmine.projection import head
from pairmine.projection.fitted import Classifier, Projection
from pairmine.projection.groupby import joint_groups
from pairmine.projection.paper import DEFAULT_REACH, margins
from pairmine.projection.plain import plain_classifier
from pairmine.projection.problem import Candidate, Problem
from pairmine.projection.shortcuts.balance import Values
from pairmine.projection.shortcuts.calibration import Fitting, balanced_head, towards_plain
from pairmine.projection.shortcuts.sample import Sample, draw_sample
from pairmine.projection.shortcuts.search import Finding, Search, search
from pairmine.projection.trainer import Training, train_map
from pairmine.runtime.machine import resolve_device

# The head's C is this over the variance of its input, so that it suits any encoder.
HEAD_STRENGTH = 0.7
# W keeps this much of a shortcut, so that the head can still see it in order to subtract it.
LEAST_KEPT = 0.1
MOST_WEIGHTED_ROWS = 1 << 21


def candidates(problem: Problem, wide: bool) -> Iterator[Candidate]:
    """The default first; if `wide`, also the alternatives that a validation set can judge."""
    if C := problem.settings.C:
        plain = plain_classifier(problem.store, C, problem.settings.device)
        problem = replace(problem, plain=plain)
    sample = draw_sample(problem.store, problem.push)
    if sample is None:
        yield _plain(problem, [], ["There is too little data to look for a shortcut."])
        return
    found = search(sample, problem.settings)
    chosen = [(each, each.evidence.strength) for each in found.shortcuts]
    lines = [each.evidence.verdict for each in found.shortcuts or found.left_alone[:2]]
    if chosen:
        yield _against(problem, sample, found, chosen, lines)
    else:
        nothing = "Found no sign of a shortcut that any training rows contradict."
        yield _plain(problem, sample.notes, lines or [nothing])
    if not wide:
        return
    if chosen:
        yield _plain(problem, sample.notes, ["Acting on the shortcut that was found did not help."])
    whole = [(each, 1.0) for each in found.shortcuts]
    others = [[*whole, (each, 1.0)] for each in found.left_alone[:3]]
    for other in [whole] * any(strength < 1 for _, strength in chosen) + others:
        lines = [f"Acted in full on an attribute: {each.evidence}." for each, _ in other]
        yield _against(problem, sample, found, other, lines)


def _plain(problem: Problem, notes: list[str], lines: list[str]) -> Candidate:
    plain = problem.plain
    line = f"So W is the identity, and the head is the plain one {plain}."
    return Candidate(plain, {"shortcuts": [], "C": plain.C}, [*lines, line], notes)


def _against(
    problem: Problem,
    sample: Sample,
    found: Search,
    chosen: list[tuple[Finding, float]],
    lines: list[str],
) -> Candidate:
    store, notes = problem.store, list(sample.notes)
    equal = head.balanced(store.labels)
    rows = head.sample(store.vectors, store.labels, equal, MOST_WEIGHTED_ROWS)[0]
    if len(rows) < len(store):
        notes.append(f"Shortcuts were inferred, and the head fitted, on {len(rows):,} rows.")
    most = max(strength for _, strength in chosen)
    shortcuts = [Values.of(each, strength / most, sample, store, rows) for each, strength in chosen]
    chances = np.zeros((2, len(store)), np.float32)
    chances[0, rows] = torch.stack([each.conflicting for each in shortcuts]).amax(dim=0).numpy()
    chances[1, rows] = torch.stack([each.mislabelled for each in shortcuts]).amax(dim=0).numpy()
    groups = np.full(len(store), -1)
    groups[rows] = joint_groups(each.chances.argmax(dim=0).numpy() for each in shortcuts)
    groups[chances[1] > 0.5] = -1

    projection, training, line = _learn_map(problem, sample, found, chosen, groups)
    spread = float(projection(sample.unit[:4096]).var(dim=0).sum())
    C = problem.settings.C or HEAD_STRENGTH / (1 if problem.plain.lengths else spread)
    fitting = Fitting(C, resolve_device(problem.settings.device), problem.plain.lengths)
    fitted = balanced_head(store.vectors.select(rows), shortcuts, projection, fitting, sample.axes)
    if most < 1:
        some = store.vectors.with_norms(sample.rows[:2048])[0]
        fitted = towards_plain(Classifier(projection, fitted), problem.plain, most, some)
    evidence = [asdict(each.evidence) | {"strength": strength} for each, strength in chosen]
    return Candidate(
        Classifier(projection, fitted),
        {"shortcuts": evidence, "C": C} | asdict(training),
        [*lines, line],
        notes,
        chances,
        [each.values for each, _ in chosen],
    )


def _learn_map(
    problem: Problem,
    sample: Sample,
    found: Search,
    chosen: list[tuple[Finding, float]],
    groups: np.ndarray,
) -> tuple[Projection, Training, str]:
    """Train on the mined push pairs that share their values, and the pull pairs that do not."""
    settings, rows = problem.settings, sample.rows
    push, pull = (Edges(rows[e.i], rows[e.j], e.cosine) for e in (found.push, found.pull))
    push = problem.push if settings.selects else push
    push, pull = (e[np.minimum(groups[e.i], groups[e.j]) >= 0] for e in (push, pull))
    push, pull = push[groups[push.i] == groups[push.j]], pull[groups[pull.i] != groups[pull.j]]
    edges = float(push.cosine.min(initial=1)), float(pull.cosine.max(initial=0))
    limits = margins(*edges, DEFAULT_REACH)
    training = settings.override(Training(*limits, steps=100, learning_rate=0.04, weight_decay=0))
    directions = torch.cat([each.directions for each, _ in chosen], dim=1)
    axes, lengths, _ = torch.linalg.svd(directions, full_matrices=False)
    basis, device = axes[:, lengths > 1e-3 * lengths[0]], resolve_device(settings.device)
    W = train_map(problem.store.vectors, push, pull, training, settings.seed, device, basis).W
    assert W is not None
    # Only shrinking is kept of what was learned, and only as far as the evidence goes.
    inside = basis.T @ W @ basis
    kept, axes = torch.linalg.eigh((inside + inside.T) / 2)
    removed = (1 - kept.clamp(LEAST_KEPT, 1)) * max(strength for _, strength in chosen)
    W = torch.eye(len(W)) - (basis @ axes * removed) @ (basis @ axes).T
    line = (
        f"Learned W, a change of rank {basis.shape[1]}, from {len(push):,} push and {len(pull):,} "
        "pull pairs, and fitted the head with more weight on the rows that conflict."
    )
    return Projection(W), training, line
