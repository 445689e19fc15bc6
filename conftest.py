"""Set-up that the tests and the docstring examples share."""

import os

# Before JAX starts: several devices to spread work over, and room on a GPU for parallel workers.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "2")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
