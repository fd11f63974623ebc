"""The tutorials, `fit` and `predict`, and the command line.

This folder is installed as `tinygrad_edu.models` (see pyproject.toml). Imports within it are
relative, so that type checkers, which see only the folder's own name, can follow them.
"""
