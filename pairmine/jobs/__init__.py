"""Whole jobs from path to path: the Python calls behind the commands."""

from pairmine.jobs.describe import info
from pairmine.jobs.predicting import predict
from pairmine.jobs.transforming import transform
from pairmine.jobs.whole import Run, demo, run

__all__ = ["Run", "demo", "info", "predict", "run", "transform"]
