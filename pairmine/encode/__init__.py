"""Images and prompts to embeddings."""

from pairmine.encode.api import Embedded, embed

__all__ = ["Embedded", "embed"]
