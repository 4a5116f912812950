"""One of ONNX Runtime's operators on bytes, as a function.

Its graph is written here, with the field numbers of onnx.proto, because importing `onnx` takes a fifth of a small run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Operation = Callable[..., np.ndarray]
_DOMAIN = "com.microsoft"  # only its operators take the channels last
_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6}
_INTEGER, _INTEGERS = 2, 7  # the types of attributes


def operator(name: str, inputs: Sequence[Any], **attributes: int | list[int]) -> Operation:
    """It takes the (row, column, channel) array to fill, and then those of its `inputs` that are None."""
    import onnxruntime  # most models do not need it

    free = [str(place) for place, value in enumerate(inputs) if value is None]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # dask supplies the threads
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False  # each would hoard memory
    options.log_severity_level = 3
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(_model(name, inputs, attributes), options, ["CPUExecutionProvider"])

    def operation(result: np.ndarray, *given: np.ndarray) -> np.ndarray:
        binding, held = session.io_binding(), [np.ascontiguousarray(one)[None] for one in given]
        for key, one in zip(free, held, strict=True):
            binding.bind_cpu_input(key, one)
        binding.bind_output("result", "cpu", 0, np.uint8, (1, *result.shape), result.ctypes.data)
        session.run_with_iobinding(binding)
        return result

    return operation


def _model(name: str, inputs: Sequence[Any], attributes: dict[str, Any]) -> bytes:
    def variable(key: str) -> dict[int, Any]:
        return {1: key, 2: {1: {1: _TYPES["uint8"]}}}

    def constant(key: str, value: np.ndarray) -> dict[int, Any]:
        return {1: list(value.shape), 2: _TYPES[value.dtype.name], 8: key, 9: value.tobytes()}

    def attribute(key: str, value: int | list[int]) -> dict[int, Any]:
        return {1: key, 8: value, 20: _INTEGERS} if isinstance(value, list) else {1: key, 3: value, 20: _INTEGER}

    named = {str(place): value for place, value in enumerate(inputs)}
    node = {1: list(named), 2: "result", 4: name, 5: [attribute(*one) for one in attributes.items()], 7: _DOMAIN}
    constants = [constant(key, np.asarray(value)) for key, value in named.items() if value is not None]
    variables = [variable(key) for key, value in named.items() if value is None]
    graph = {1: node, 2: name, 5: constants, 11: variables, 12: variable("result")}
    return _message({1: 9, 7: graph, 8: [{1: "", 2: 17}, {1: _DOMAIN, 2: 1}]})  # the versions, around the graph


def _message(fields: dict[int, Any]) -> bytes:
    """A protocol buffer. A list is a repeated field."""
    parts = []
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                parts += [_varint(number << 3), _varint(value)]
                continue
            content = (
                _message(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
            )
            parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
