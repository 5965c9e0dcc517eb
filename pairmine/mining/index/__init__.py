"""The faiss engine: inverted lists, which of them each row probes, and the audited search."""
