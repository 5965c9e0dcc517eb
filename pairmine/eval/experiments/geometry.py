"""Where the test rows lie before and after W."""

from typing import Any

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from pairmine.eval.baselines.rows import Rows
from pairmine.eval.baselines.table import Spread, Table
from pairmine.eval.experiments.study import Study

MOST_ROWS = 2000


def cosine_by_change(study: Study) -> Table:
    """The mean cosine of pairs that differ in nothing, in one attribute, or in their class."""
    test, (i, j), cosines, notes = _pairs(study)
    values = {"class": test.y} | {name: codes for name, (_, codes) in test.attributes.items()}
    known = np.all([(codes[i] >= 0) & (codes[j] >= 0) for codes in values.values()], axis=0)
    differs = {name: codes[i] != codes[j] for name, codes in values.items()}
    changes = np.sum(list(differs.values()), axis=0)
    kinds = {"nothing": changes == 0} | {name: d & (changes == 1) for name, d in differs.items()}
    rows = [
        {"what differs": name, "pairs": int((kind & known).sum())}
        | {when: _mean(each[kind & known]) for when, each in cosines.items()}
        for name, kind in kinds.items()
    ]
    return Table("Mean cosine of test pairs", rows, notes)


def separation(study: Study) -> Table:
    """How well the cosine alone tells same-class pairs from cross-class pairs."""
    test, (i, j), cosines, notes = _pairs(study)
    rows: list[dict[str, Any]] = []
    for when, each in cosines.items():
        same, cross = each[test.y[i] == test.y[j]], each[test.y[i] != test.y[j]]
        wins = mannwhitneyu(same, cross, method="asymptotic").statistic
        rows.append(
            {
                "embeddings": when,
                "P(same-class pair is closer)": float(wins) / (len(same) * len(cross)),
                "same-class mean": _mean(same),
                "cross-class mean": _mean(cross),
                "cross-class above same-class mean, %": Spread.of([np.mean(cross > same.mean())]),
            }
        )
    return Table("Separation of test pairs", rows, notes)


def conflict_position(study: Study) -> Table:
    """How far rows with another class's attribute sit towards that class.

    The line runs from the mean of a class's aligned test rows (0%) to the other class's (100%).
    """
    test, usual = study.test, _usual_values(study)
    agrees = {name: codes == usual[name][test.y] for name, (_, codes) in test.attributes.items()}
    aligned = np.all(list(agrees.values()), axis=0)
    anchored, spaces = np.unique(test.y[aligned]), _spaces(study, test)
    means = {
        when: {k: z[aligned & (test.y == k)].mean(dim=0) for k in anchored}
        for when, z in spaces.items()
    }
    rows = []
    for name, (_, codes) in test.attributes.items():
        # Other attributes are held at their usual value, so that the shift is this one's alone.
        alone = ~agrees[name] & (np.sum(list(agrees.values()), axis=0) == len(agrees) - 1)
        moves = [
            (own, other, np.flatnonzero(alone & (test.y == own) & (codes == usual[name][other])))
            for own in anchored
            for other in anchored
            if usual[name][own] != usual[name][other]
        ]
        count = len(np.unique([place for *_, places in moves for place in places]))
        row: dict[str, Any] = {"conflicting in": name, "rows": count}
        for when, z in spaces.items() if count else ():
            along = [_along(z[places], means[when][a], means[when][b]) for a, b, places in moves]
            row[when] = Spread.of([float(torch.cat(along).mean())])
        rows.append(row)
    return Table("How far conflicting test rows sit towards the other class, %", rows, study.notes)


def _along(z: torch.Tensor, start: torch.Tensor, end: torch.Tensor) -> torch.Tensor:
    return (z - start) @ (end - start) / (end - start).square().sum()


def _usual_values(study: Study) -> dict[str, np.ndarray]:
    """Each class's commonest value in training, as a test row's code; -2 if no test row has it."""
    train, usual = study.train, {}
    for name, (values, codes) in train.attributes.items():
        counts = np.zeros((len(train.classes), len(values)), int)
        np.add.at(counts, (train.y[codes >= 0], codes[codes >= 0]), 1)
        places = {value: k for k, value in enumerate(study.test.attributes[name][0].tolist())}
        usual[name] = np.array([places.get(v, -2) for v in values[counts.argmax(axis=1)].tolist()])
    return usual


def _spaces(study: Study, rows: Rows) -> dict[str, torch.Tensor]:
    return {"before W": rows.x, "after W": study.maps[0](rows.x)}


def _pairs(study: Study) -> tuple[Rows, tuple[np.ndarray, ...], dict[str, np.ndarray], list[str]]:
    """Every pair of test rows, with its cosine before and after W."""
    test, notes = study.test, study.notes
    if len(test) > MOST_ROWS:
        notes = [*notes, f"The pairs are among {MOST_ROWS:,} sampled of {len(test):,} test rows."]
        test = test.select(np.sort(np.random.default_rng(0).permutation(len(test))[:MOST_ROWS]))
    pairs = np.triu_indices(len(test), 1)
    cosines = {when: (z @ z.T).double().numpy()[pairs] for when, z in _spaces(study, test).items()}
    return test, pairs, cosines, notes


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None
