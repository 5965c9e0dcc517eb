"""The accuracy benchmark's tasks on real attributes, in two sets."""

from collections.abc import Iterator

from benchmarks.accuracy.tasks import Task

GOODS = ("apparel", "camera_photo"), ("toys_games", "health_personal_care")


def family(pool: str, label: str, attributes: str, *kinds: str | float, **rest) -> Iterator[Task]:
    """One task for each kind. A number is a two-sided task with that share of conflicting rows."""
    for kind in kinds:
        form = (kind,) if isinstance(kind, str) else ("two-sided", kind)
        yield Task(pool, label, tuple(attributes.split("+")), *form, **rest)


def core() -> Iterator[Task]:
    """CLIP ViT-B/32 on pictures, and MiniLM on reviews."""
    yield from family("waterbirds", "label", "place", "published", 0.01, 0.15, "lopsided", "none")
    yield from family("celeba", "blond_hair", "male", 0.02, "lopsided")
    yield from family("celeba", "young", "male", 0.01, 0.05, "lopsided", "none")
    yield from family("celeba", "smiling", "male", 0.02, "lopsided", "none")
    yield from family("celeba", "smiling", "young", 0.05)
    yield from family("celeba", "black_hair", "smiling", 0.05)
    yield from family("celeba", "bangs", "male", "lopsided")
    yield from family("celeba", "male", "young", 0.02)
    yield from family("pacs", "subject", "style", 0.05, 0.15, "none")
    for goods in GOODS:
        only = "product", goods
        yield from family("reviews", "sentiment", "product", 0.05, "lopsided", "none", only=only)


def wider() -> Iterator[Task]:
    """Other encoders and domains, small samples, two attributes, and a continuous one."""
    usual = 0.05, "lopsided", "none"
    for pool in ("waterbirds_resnet", "waterbirds_dino"):
        yield from family(pool, "label", "place", "published", 0.02, 0.15, "lopsided", "none")
        yield from family(pool, "place", "label", 0.05, "none")
    for pool in ("celeba_dino", "celeba_resnet", "celeba_siglip112"):
        yield from family(pool, "blond_hair", "male", *usual)
        yield from family(pool, "smiling", "male", *usual)
        yield from family(pool, "young", "male", 0.05, "none")
        yield from family(pool, "male", "eyeglasses", "lopsided", "none")
        yield from family(pool, "smiling", "wearing_hat", "lopsided")
        yield from family(pool, "smiling", "backdrop", 0.05)
        yield from family(pool, "smiling", "male+black_hair", 0.1)
    for pool in ("pacs_resnet", "pacs_dino"):
        yield from family(pool, "subject", "style", 0.05, 0.15, "none")
        yield from family(pool, "style", "subject", 0.1, "none")
        yield from family(pool, "subject", "style", *usual, only=("subject", ("dog", "horse")))
    for kinds in (("carnivore", "herbivore"), ("container", "device"), ("insect", "invertebrate")):
        yield from family("cifar_dino", "kind", "backdrop", *usual, only=("kind", kinds))
    yield from family("cifar_dino", "kind", "backdrop", 0.05, "none", most=800)
    yield from family("cifar_dino", "member", "backdrop", "none")
    for goods in (*GOODS, ("magazines", "baby")):
        yield from family("reviews_e5", "sentiment", "product", *usual, only=("product", goods))
    yield from family(
        "reviews_e5", "product", "sentiment", 0.05, "none", only=("product", GOODS[1])
    )
    yield from family("reviews_e5", "sentiment", "product", "none")
    yield from family("nli_minilm", "contradiction", "corpus", *usual)
    yield from family("nli_minilm", "corpus", "contradiction", 0.05, "none")
    yield from family("celeba", "smiling", "male+young", 0.1, "none")
    yield from family("celeba", "black_hair", "male+smiling", 0.1)
    yield from family("celeba", "smiling", "eyeglasses", *usual)
    yield from family("celeba", "male", "wearing_hat", *usual)
    yield from family("celeba", "heavy_makeup", "smiling", "lopsided", "none")
    yield from family("celeba", "no_beard", "young", "none")
    yield from family("waterbirds", "place", "label", *usual)
    yield from family("pacs", "style", "subject", 0.1, "none")
    yield from family("pacs", "subject", "style", "lopsided")
    for most in (150, 500):
        yield from family("waterbirds", "label", "place", *usual, most=most)
        yield from family("celeba", "young", "male", *usual, most=most)
        yield from family("celeba", "male", "young", 0.05, "none", most=most)
        yield from family("pacs", "subject", "style", 0.05, "none", most=most // 3)
