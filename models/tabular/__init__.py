"""The example models on your own table: `fit(...).classifier.save(...)`, `load(...).predict`."""

from models.console import InputError
from models.tabular.classifier import Classifier, Prediction, load
from models.tabular.fitting import Fit, fit

__all__ = ["Classifier", "Fit", "InputError", "Prediction", "fit", "load"]
