"""Running pycolmap in a process of its own.

Its wheels bundle their own zlib and OpenMP, which clash with torch's, and a failed check aborts the process.
The worker is a fresh interpreter rather than a `multiprocessing` child, which would run the user's script again.
"""

import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from world360.errors import World360Error


class ColmapError(World360Error):
    """The worker raised or died."""


def call_in_worker(function: str, *arguments: Any) -> Any:
    """The result of the function named `package.module:name`."""
    with TemporaryDirectory(prefix="world360-") as folder:
        answer = Path(folder) / "answer"
        worker = subprocess.run(
            [sys.executable, "-P", "-m", __name__, function, answer],
            input=pickle.dumps(arguments),
            capture_output=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        if worker.returncode:
            lines = worker.stderr.decode(errors="replace").splitlines()
            reasons = [line for line in lines if "Check failed" in line or "what():" in line] or lines[-1:]
            raise ColmapError(" ".join([f"COLMAP stopped with status {worker.returncode}.", *reasons[-1:]]))
        return pickle.loads(answer.read_bytes())


if __name__ == "__main__":
    result = pkgutil.resolve_name(sys.argv[1])(*pickle.load(sys.stdin.buffer))
    Path(sys.argv[2]).write_bytes(pickle.dumps(result))
