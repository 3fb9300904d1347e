"""Bound the time that OpenMP threads spin at a barrier.

By default a thread spins for milliseconds, which is a whole scheduler time slice. If another
process has preempted its sibling, it occupies the core that the sibling needs, at every operator.
"""

import os

SPIN_LIMITS = {
    # GNU OpenMP, in iterations; its default is 300,000. This is of the order of 100 µs, so on an
    # idle machine a thread still spins through the gap between consecutive operators.
    "GOMP_SPINCOUNT": "5000",
    # LLVM and Intel OpenMP, in milliseconds; their default is 200.
    "KMP_BLOCKTIME": "1",
}


def limit_spin_wait() -> None:
    """Set `SPIN_LIMITS`, unless the environment already sets them or `OMP_WAIT_POLICY`.

    The OpenMP runtime reads them once, so this must run before `import torch`.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in SPIN_LIMITS.items():
            os.environ.setdefault(name, value)
