import os

import pytest

pytest.register_assert_rewrite("helpers")

# Two threads on a busy machine are many times slower than one. Child processes inherit this.
os.environ.setdefault("OMP_NUM_THREADS", "1")
