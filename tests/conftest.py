import os
import tempfile

# Hypothesis caches constants on disk, and the checkout is no place for them.
_STORAGE = tempfile.TemporaryDirectory()
os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = _STORAGE.name


def pytest_unconfigure():
    _STORAGE.cleanup()
