"""Watch backpropagation happen."""
