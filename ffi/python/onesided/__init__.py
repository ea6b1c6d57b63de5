"""One-sided communication (RMA) over UCX for numpy, modelled on MPI windows.

Start the program with `mpirun` or `mpiexec`, or alone as a job of one rank::

    with onesided.init() as world, world.allocate(4, np.int64) as window:
        with window.fence() as epoch:
            epoch.accumulate(np.ones(4, np.int64), 0, 0, onesided.Op.SUM)
        print(world.rank, window.local)
"""

from . import _whole  # noqa: F401
from ._native import *  # noqa: F403
