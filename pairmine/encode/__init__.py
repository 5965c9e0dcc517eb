"""Images and prompts to embeddings."""

from pairmine.encode.api import embed
from pairmine.encode.embedded import Embedded

__all__ = ["Embedded", "embed"]
