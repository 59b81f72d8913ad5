"""Compiles a network or an operator into a TensorRT plan, with torch-tensorrt 2.8 to 2.15.

Compilation runs in a subprocess. `torch.export` patches torch for every thread and holds the GIL
for seconds, which would stall frame processing, and the compiler can crash.
"""

import json
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import torch

from ..errors import EngineError
from ..models import Bundle
from ..utils.image_ops import Size
from .cuda_operators import OperatorSpec
from .validation import make_example_inputs

NICENESS = 5  # frame processing has priority over compilation


def compile_network(directory: str, network: str, size: Size, full_precision: bool) -> bytes:
    bundle, dtype = Bundle(directory), torch.float32 if full_precision else torch.float16
    examples = make_example_inputs(network, bundle.specs[network], (size[0], size[1]))
    inputs = [torch.from_numpy(x).to(dtype) for x in examples.values()]
    return compile_module(bundle.load_network(network).to(dtype), inputs)


def compile_operator(*fields: Any) -> bytes:
    spec = OperatorSpec(*fields)
    return compile_module(spec.create_module(), [torch.zeros(x) for x in spec.input_shapes])


COMPILERS: dict[str, Callable[..., bytes]] = {
    "network": compile_network,
    "operator": compile_operator,
}


def compile_module(module: torch.nn.Module, inputs: list[torch.Tensor]) -> bytes:
    """Return one plan for the entire module. Raises EngineError if a layer is unsupported."""
    import torch_tensorrt

    program = torch.export.export(module, tuple(inputs))
    error_log = BufferingHandler(sys.maxsize)
    error_log.setLevel(logging.ERROR)
    logging.getLogger().addHandler(error_log)
    try:
        with tempfile.TemporaryDirectory() as directory:
            return torch_tensorrt.dynamo.convert_exported_program_to_serialized_trt_engine(
                program,
                arg_inputs=inputs,
                use_explicit_typing=True,  # otherwise 2.8 may compute the fp32 means in fp16
                timing_cache_path=str(Path(directory) / "timing"),
            )
    except Exception as error:
        # torch-tensorrt logs the cause, and may then raise an exception that omits it.
        cause = error_log.buffer[0].getMessage() if error_log.buffer else repr(error)
        raise EngineError(cause.strip().partition("\n")[0]) from error
    finally:
        logging.getLogger().removeHandler(error_log)


def build_plan(bundle: Bundle, network: str, size: Size, full_precision: bool) -> bytes:
    directory = str(bundle.directory.absolute())
    return run_compiler(network, "network", directory, network, size, full_precision)


def build_operator_plan(spec: OperatorSpec) -> bytes:
    return run_compiler(f"{spec.name} operator", "operator", *spec)


def run_compiler(description: str, compiler: str, *arguments: Any) -> bytes:
    """Call one of COMPILERS in a subprocess, which exits when this process does."""
    request = json.dumps([compiler, *arguments])
    with tempfile.TemporaryFile() as plan_file, tempfile.TemporaryFile() as log_file:
        with subprocess.Popen(
            [sys.executable, "-m", __name__, request, str(plan_file.fileno())],
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=log_file,
            pass_fds=[plan_file.fileno()],
            cwd="/",  # `-m` puts the working directory first on the import path
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        ) as process:
            status = process.wait()
        if status:
            log_file.seek(0)
            lines = log_file.read().decode(errors="replace").strip().splitlines()
            cause = lines[-1] if lines and status > 0 else f"the compiler's exit status is {status}"
            raise EngineError(f"TensorRT failed to build the {description}: {cause}")
        plan_file.seek(0)
        return plan_file.read()


def exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


def main() -> None:
    os.nice(NICENESS)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    compiler, *arguments = json.loads(sys.argv[1])
    try:
        plan = COMPILERS[compiler](*arguments)
    except EngineError as error:
        sys.exit(str(error))
    with open(int(sys.argv[2]), "wb") as plan_file:
        plan_file.write(plan)


if __name__ == "__main__":
    main()
