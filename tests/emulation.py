"""A stand-in for a GPU that runs the real kernels on the CPU, so that the whole GPU back end runs without one."""

import contextlib
import ctypes
import struct
import subprocess
from pathlib import Path

import numpy as np

from cathedge_kernels import DeviceError
from cathedge_kernels.device import SIGNATURES, SOURCE

SHIM = Path(__file__).parent / "kernels" / "shim.cpp"


def compile_shim(out, *flags, source=SOURCE):
    command = ["g++", "-std=c++20", "-O1", "-g", "-pthread", f'-DKERNELS="{source}"', f"-I{SOURCE.parent}"]
    subprocess.run([*command, *flags, SHIM, "-o", out], check=True)
    return out


class EmulatedDevice:
    name, stream = "emulated", 0

    def __init__(self, library):
        self._library = ctypes.CDLL(str(library))
        self.blocks, self.launches = {}, []
        self.uploaded = self.downloaded = self.waits = 0
        self.broken = False

    def current(self):
        return contextlib.nullcontext()

    def allocate(self, size):
        block = np.full(size, 0x7F, np.uint8)  # as on a GPU, new memory is not zero
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def pinned(self, size):
        return np.empty(size, np.uint8)

    def upload(self, address, data):
        self.blocks[address][: data.size] = data
        self.uploaded += data.size

    def download(self, data, address):
        data[:] = self.blocks[address][: data.size]
        self.downloaded += data.size

    def launch(self, kernel, grid, threads, *arguments):
        if self.broken:
            raise DeviceError("CUDA failed: an illegal memory access was encountered")
        assert len(arguments) == len(SIGNATURES[kernel])
        self.launches.append((kernel, grid, threads, arguments))
        self._library.launch(kernel.encode(), *grid, threads, (ctypes.c_uint64 * len(arguments))(*arguments))

    def wait(self):
        self.waits += 1

    def record(self, work):
        return work

    def replay_script(self, window_address):
        """Its memory and the recorded launches, for the shim's `main`."""
        index = {address: number for number, address in enumerate(self.blocks)}

        def numbers(*values):
            return struct.pack(f"{len(values)}Q", *values)

        script = [numbers(len(self.blocks)), *(numbers(block.size) + block.tobytes() for block in self.blocks.values())]
        pointers = self.blocks[window_address][:40].view(np.uint64).tolist()
        script += [numbers(5), *(numbers(index[window_address], 8 * k, index[p]) for k, p in enumerate(pointers))]
        script.append(numbers(len(self.launches)))
        for kernel, grid, threads, arguments in self.launches:
            script.append(kernel.encode().ljust(32, b"\0") + numbers(*grid, threads, len(arguments)))
            kinds = zip(SIGNATURES[kernel], arguments, strict=True)
            script += [numbers(1, index[value]) if kind == "P" else numbers(0, value) for kind, value in kinds]
        return b"".join(script)
