"""One way to run a graph, whichever library does it: on the device's stream, between buffers that are made once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cathedge.errors import InputError
from cathedge.inference.gpu.engines import EngineCache
from cathedge_kernels import DeviceError
from cathedge_kernels.device import Buffer, Device

CUDA_PROVIDER = "CUDAExecutionProvider"


@dataclass(frozen=True, slots=True)
class Binding:
    address: int
    dtype: type[np.generic]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, buffer: Buffer) -> "Binding":
        return cls(buffer.address, buffer.host.dtype.type, buffer.host.shape)


Queue = Callable[[], None]
Check = Callable[[Queue], bool]
"""Whether a way of queueing the graph gives the known answer."""


class Runners(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def capturable(self) -> bool:
        """Whether what it queues may go into a CUDA graph."""

    def load(self, name: str, model: bytes, bindings: dict[str, Binding], check: Check) -> Queue | None:
        """A call that queues the graph, or None if the graph fails its check."""


class TensorRtRunners:
    name, capturable = "tensorrt", True

    def __init__(self, device: Device, cache: EngineCache) -> None:
        self._device, self._cache = device, cache
        self._runtime = cache.tensorrt.module.Runtime(cache.tensorrt.logger)

    def load(self, name: str, model: bytes, bindings: dict[str, Binding], check: Check) -> Queue | None:
        stored = self._cache.get(name, model)
        queue = self._bound(stored.plan, bindings)
        passes = queue is not None and check(queue)
        if queue is None or (stored.label.checked and not passes):  # it worked once, so something else has changed
            stored = self._cache.get(name, model, rebuild=True)
            queue = self._bound(stored.plan, bindings)
            passes = queue is not None and check(queue)
        if not passes:
            return None
        stored.mark_checked()
        return queue

    def _bound(self, plan: bytes, bindings: dict[str, Binding]) -> Queue | None:
        engine = self._runtime.deserialize_cuda_engine(plan)
        context = None if engine is None else engine.create_execution_context()
        if context is None or not all(context.set_tensor_address(name, one.address) for name, one in bindings.items()):
            return None

        def queue() -> None:
            if not context.execute_async_v3(self._device.stream):
                raise DeviceError(f"TensorRT could not run the engine {engine.name}")

        return queue


class OnnxRunners:
    name, capturable = "cuda", False

    def __init__(self, device: Device, provider: str = CUDA_PROVIDER) -> None:
        self._provider, self._on_gpu = provider, provider == CUDA_PROVIDER
        self._options = {"user_compute_stream": str(device.stream), "use_tf32": "0"} if self._on_gpu else {}

    def load(self, name: str, model: bytes, bindings: dict[str, Binding], check: Check) -> Queue | None:
        import onnxruntime

        session = onnxruntime.InferenceSession(model, providers=[(self._provider, self._options)])
        if session.get_providers()[0] != self._provider:  # it lists the provider, and then quietly takes the CPU
            raise InputError("onnxruntime-gpu cannot use the GPU: install the CUDA and cuDNN versions that it asks for")
        session.disable_fallback()
        bound, inputs = session.io_binding(), {one.name for one in session.get_inputs()}
        for key, one in bindings.items():
            bind = bound.bind_input if key in inputs else bound.bind_output
            bind(key, "cuda" if self._on_gpu else "cpu", 0, one.dtype, one.shape, one.address)
        options = onnxruntime.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")

        def queue() -> None:
            try:
                session.run_with_iobinding(bound, options)
            except Exception as error:  # its exception classes share no base of their own
                raise DeviceError(f"ONNX Runtime could not run {name}: {error}") from None

        return queue if check(queue) else None
