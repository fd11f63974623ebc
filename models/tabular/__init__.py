"""The example models on your own table: `fit(...).classifier.save(...)`, `load(...).predict`."""

from ..console import InputError
from .classifier import Classifier, Prediction, load
from .fitting import Fit, fit

__all__ = ["Classifier", "Fit", "InputError", "Prediction", "fit", "load"]
