"""`check_engine`: mark an autograd engine that somebody else wrote.

`subject` finds which of the `operations` the class has, and runs the `probes` on it under a
`guard`. At the first failure, `causes` shrinks the program and names the fault. `notes` lists the
engine's choices, and `marking` writes the report.
"""

from .marking import EngineReport, check_engine

__all__ = ["EngineReport", "check_engine"]
