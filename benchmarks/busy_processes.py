"""CPU load for the node's benchmarks."""

import subprocess
import sys
from contextlib import ExitStack

# It also ends when the benchmark is killed.
BUSY_PROGRAM = "import os\nparent_id = os.getppid()\nwhile os.getppid() == parent_id: pass"


def start_busy_processes(process_count):
    """Start processes of normal priority that each use a core. Closing the result kills them."""
    stack = ExitStack()
    for _ in range(process_count):
        process = stack.enter_context(subprocess.Popen([sys.executable, "-c", BUSY_PROGRAM]))
        stack.callback(process.kill)
    return stack
