"""The method as published (arXiv 2610.29688), with its four free numbers derived from the data."""

from dataclasses import asdict

from pairmine.devices import resolve_device
from pairmine.errors import PairmineError
from pairmine.mining import Pairs, mine_pairs
from pairmine.mining.api import nothing_selected
from pairmine.projection.head import balanced, fit_head
from pairmine.projection.model import Classifier
from pairmine.projection.settings import Candidate, Settings
from pairmine.projection.trainer import Training, train_map
from pairmine.store import Store


def fit(store: Store, settings: Settings, pairs: Pairs | None) -> Candidate:
    pairs = pairs or mine_pairs(
        store,
        push_pairs=settings.push_pairs,
        push_above=settings.push_above,
        neighbors=settings.neighbors,
        pull_below=settings.pull_below,
        **settings.mining,
    )
    push, pull = pairs.edges(store)
    if not len(push):
        threshold, highest = pairs.info["selection"]["push_above"], pairs.info["highest_cosine"]
        raise PairmineError(f"There is nothing to train on. {nothing_selected(threshold, highest)}")
    push_from, pull_below = pairs.info["lowest_cosine"], pairs.info["pull_below"]
    push_to, pull_to = margins(push_from, pull_below)
    training = Training(
        push_to=push_to if settings.push_to is None else settings.push_to,
        pull_to=pull_to if settings.pull_to is None else settings.pull_to,
        steps=settings.steps or Training.steps,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rate or Training.learning_rate,
    )
    device, C = resolve_device(settings.device), settings.C or 1.0
    W = train_map(store.vectors, push, pull, training, settings.seed, device)
    head = fit_head(store.vectors, store.labels, balanced(store.labels), W, C)
    chosen = {"push_pairs": len(push), "pull_pairs": len(pull), "pull_below": pull_below, "C": C}
    explanation = [
        f"Pushed {len(push):,} cross-class pairs from cosine {push_from:.3f} and up towards "
        f"{training.push_to:.3f}, and pulled {len(pull):,} same-class pairs from below "
        f"{pull_below:.3f} towards {training.pull_to:.3f}.",
        f"Mined by the {pairs.info['engine']} engine, recall {pairs.recall}.",
    ]
    return Candidate(
        Classifier(W, head), chosen | asdict(training), explanation, pairs.info["notes"]
    )


def margins(push_from: float, pull_below: float) -> tuple[float, float]:
    """Margins relative to the thresholds, since each encoder has its own range of cosines."""
    return push_from - max(2 * push_from / 3, 0.1), pull_below + 0.6 * (1 - pull_below)
