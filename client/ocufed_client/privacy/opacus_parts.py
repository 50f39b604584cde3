"""What is taken from Opacus. Importing it would send every library's log to the terminal."""

import logging

_root = logging.getLogger()
_handlers, _level = _root.handlers[:], _root.level

from opacus.accountants.analysis.gdp import delta_eps_mu, eps_from_mu  # noqa: E402
from opacus.optimizers import DPOptimizer  # noqa: E402

_root.handlers, _root.level = _handlers, _level

__all__ = ["DPOptimizer", "delta_eps_mu", "eps_from_mu"]
