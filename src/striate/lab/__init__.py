"""The classic experiments on why CNNs work. Importing this package does not import torch."""

from striate.lab.catalog import EXPERIMENTS
from striate.lab.result import Result
from striate.lab.runner import run

__all__ = ["EXPERIMENTS", "Result", "run"]
