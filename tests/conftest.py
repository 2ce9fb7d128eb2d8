import shutil

import cv2
import pytest
from hypothesis import settings

from cathedge.inference.bundle import load_bundle
from cathedge.inference.cpu import CpuBackend
from emulation import compile_shim

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
cv2.setNumThreads(1)


@pytest.fixture(scope="session")
def bundle():
    return load_bundle()


@pytest.fixture(scope="session")
def backend(bundle):
    return CpuBackend(bundle.detector)


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("running the CUDA kernels on the CPU needs g++")
    return compile_shim(tmp_path_factory.mktemp("shim") / "shim.so", "-shared", "-fPIC")
