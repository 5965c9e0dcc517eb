"""From training rows to a model, by the chosen method."""

import numpy as np

from pairmine.mining import Pairs
from pairmine.projection import paper
from pairmine.projection.head import PLAIN_C, balanced, fit_head, head_rows
from pairmine.projection.model import Classifier, Model
from pairmine.projection.settings import Candidate, Settings
from pairmine.projection.validation import Validation
from pairmine.store import Store

METHODS = ("auto", "paper", "linear")


def fit_model(
    store: Store,
    classes: np.ndarray,
    method: str,
    settings: Settings,
    pairs: Pairs | None,
    validation: Validation | None,
) -> Model:
    if pairs is not None:
        pairs.edges(store)  # refuses pairs from other rows before any work is done
    C = settings.C if method == "linear" and settings.C else PLAIN_C
    plain = Classifier(None, fit_head(store.vectors, store.labels, balanced(store.labels), None, C))
    if method == "linear":
        best = Candidate(plain, {"C": C}, [f"Fitted the plain class-balanced head at C={C:g}."])
    else:
        best = paper.fit(store, settings, pairs)
    notes = list(best.notes)
    if len(store) > (most := head_rows(store.width)):
        notes.append(f"The heads were fitted on a weighted sample of {most:,} rows.")
    info = {
        "method": method,
        "rows": len(store),
        "width": store.width,
        "split": store.split_name,
        "chosen": best.chosen,
        "choice_saw": "the training rows' embeddings and class labels",
        "explanation": best.explanation,
        "notes": notes,
        "seed": settings.seed,
        "encoder": store.encoder,
        "fingerprint": store.fingerprint,
    }
    return Model(best.classifier, plain, classes, info)
