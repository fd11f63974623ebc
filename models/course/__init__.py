"""`tinygrad-edu course`: write an autograd engine in stages, and have each one marked."""

from .command import add_arguments, run

__all__ = ["add_arguments", "run"]
