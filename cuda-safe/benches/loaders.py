"""Times the `load` sample beside Python's checkpoint loaders, on one file of 4 GiB.

Usage: python3 loaders.py PATH_OF_CUDA_SAMPLES FOLDER_FOR_THE_FILE

It needs torch, safetensors and instanttensor.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import instanttensor  # type: ignore[import-not-found]
import torch  # type: ignore[import-not-found]
from safetensors.torch import load_file, save_file  # type: ignore[import-not-found]

LAYER = [32 << 20, 8 << 10, 8 << 10, 32 << 20, 8 << 10, 8 << 10]
SIZES = LAYER * 64
TURNS = 3


def rate_of(load: Callable[[], object]) -> float:
    """Returns the GB/s of one load, up to the end of its work on the GPU."""
    began = time.perf_counter()
    tensors = load()
    torch.cuda.synchronize()
    seconds = time.perf_counter() - began
    del tensors
    return sum(SIZES) / seconds / 1e9


def with_instanttensor(path: str) -> object:
    with instanttensor.safe_open(path, framework="pt", device=0) as file:
        return dict(file.tensors())


def rate_of_sample(samples: str, path: str) -> float:
    """Returns the GB/s that the sample prints. Each run is a new process."""
    command = [samples, "--require-gpu", "load", path]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"([\d.]+) GB/s", output)[0])


def main(samples: str, folder: str) -> None:
    with tempfile.NamedTemporaryFile(dir=folder, suffix=".safetensors") as file:
        path = file.name
        values = torch.randint(256, (max(SIZES),), dtype=torch.uint8)
        save_file({f"t{i}": values[:n].clone() for i, n in enumerate(SIZES)}, path)
        sides: dict[str, Callable[[], float]] = {
            "cuda-safe": lambda: rate_of_sample(samples, path),
            "safetensors": lambda: rate_of(lambda: load_file(path, device="cuda")),
            "InstantTensor": lambda: rate_of(lambda: with_instanttensor(path)),
        }
        for name, measure in sides.items():
            rate = statistics.median(measure() for _ in range(TURNS))
            print(f"{name:16}{rate:6.1f} GB/s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
