"""Group metrics."""

from pairmine.eval.evaluate import evaluate
from pairmine.eval.report import Report

__all__ = ["Report", "evaluate"]
