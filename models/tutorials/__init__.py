"""The two tutorials, as `tinygrad-edu run` shows them."""
