"""Under `onesided run --share-heap`, numpy's arrays are in the shared heap, and behave as ever."""

import ctypes
import os
import subprocess

import numpy as np

holds = ctypes.CDLL(None).onesided_heap_holds
holds.argtypes, holds.restype = [ctypes.c_void_p], ctypes.c_bool

zeros, grown = np.zeros(10**8), np.arange(10**5)
grown.resize(10**6, refcheck=False)
assert holds(zeros.ctypes.data)
assert holds(grown.ctypes.data)
assert not zeros[:: 10**7].any()
assert grown.sum() == sum(range(10**5))

if os.fork() == 0:
    grown += np.ones_like(grown)
    os._exit(int(grown[5] != 6))
assert os.wait()[1] == 0
assert grown[5] == 5
assert subprocess.check_output("exec 3>&1; echo fine >&3", shell=True) == b"fine\n"
