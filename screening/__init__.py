"""Regression with far more variables than observations, on JAX."""

import lazy_loader

__version__ = "0.1.0"

# The names listed in __init__.pyi load on first use, so that the command answers before JAX loads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("estimators")  # it needs scikit-learn, which `import *` must not
