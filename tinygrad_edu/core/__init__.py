"""The core. graph.py is reverse mode itself, and tensor.py is how a graph gets recorded."""
