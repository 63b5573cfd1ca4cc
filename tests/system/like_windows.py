"""Takes from a Python on Linux what Windows lacks. A test installs this file as `sitecustomize`."""

import errno
import multiprocessing
import os
import signal
import sys
import warnings

import psutil  # Its Linux half needs `resource`, so it is imported while that is still there.

for module in ("fcntl", "resource"):
    sys.modules[module] = None
for name in ("pread", "pwrite", "killpg", "fork", "sched_getaffinity", "getloadavg", "mkfifo"):
    delattr(os, name)
del signal.SIGALRM, signal.SIGHUP
multiprocessing.set_start_method("spawn")
warnings.filterwarnings("ignore", "only soft file lock")  # On Windows, filelock has msvcrt in place of fcntl.


def refuse_files_in_use(event, arguments):
    """Windows won't rename, replace or remove a file that is open or mapped, nor a folder that has one."""
    if event == "os.rename":
        places = zip(arguments[:2], arguments[2:], strict=True)
    elif event == "os.remove":
        places = [arguments]
    else:
        return
    own = psutil.Process()
    used = [each.path for each in (*own.open_files(), *own.memory_maps())]
    for name, folder in places:
        path = os.path.realpath(os.path.join("" if folder < 0 else f"/proc/self/fd/{folder}", name))
        if any(each == path or each.startswith(path + os.sep) for each in used):
            raise PermissionError(errno.EACCES, "The file is being used by another process", path)


sys.addaudithook(refuse_files_in_use)
