"""Exchanges tensors with the library that the first argument names, while each side is busy."""

import ctypes as c
import sys
import time

import torch

WIDTH = 1 << 20
DELAY_MS = 200
CYCLES = 400_000_000
NAMES = {True: b"dltensor_versioned", False: b"dltensor"}
USED = {True: b"used_dltensor_versioned", False: b"used_dltensor"}

rust, python = c.CDLL(sys.argv[1]), c.pythonapi
for function, result, arguments in [
    (rust.our_stream, c.c_size_t, []),
    (rust.bytes_in_use, c.c_size_t, []),
    (rust.produce, c.c_void_p, [c.c_size_t, c.c_int32, c.c_uint64, c.c_size_t, c.c_bool, c.c_void_p]),
    (rust.consume, c.c_size_t, [c.c_void_p, c.c_uint64, c.c_size_t, c.c_bool]),
    (python.PyCapsule_New, c.py_object, [c.c_void_p, c.c_char_p, c.c_void_p]),
    (python.PyCapsule_GetPointer, c.c_void_p, [c.py_object, c.c_char_p]),
    (python.PyCapsule_SetName, c.c_int, [c.py_object, c.c_char_p]),
]:
    function.restype, function.argtypes = result, arguments


class Producer:
    """What `torch.from_dlpack` takes."""

    def __init__(self, value: int, delay: int, versioned: bool) -> None:
        self.value, self.delay, self.versioned, self.address = value, delay, versioned, c.c_uint64()

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0

    def __dlpack__(self, stream: int = 1, **_: object) -> object:
        raw = rust.produce(WIDTH, self.value, self.delay, stream, self.versioned, c.byref(self.address))
        return python.PyCapsule_New(raw, NAMES[self.versioned], None)


def increment(tensor: torch.Tensor, delay: int, versioned: bool) -> int:
    capsule = tensor.__dlpack__(stream=rust.our_stream(), max_version=(1, 0) if versioned else None)
    raw = python.PyCapsule_GetPointer(capsule, NAMES[versioned])
    python.PyCapsule_SetName(capsule, USED[versioned])
    return rust.consume(raw, delay, torch.cuda.current_stream().cuda_stream, versioned)


def all_are(tensor: torch.Tensor, value: int) -> bool:
    return bool((tensor == value).all())


def busy() -> bool:
    return not torch.cuda.current_stream().query()


def check(versioned: bool) -> None:
    # From Rust, which has not yet filled it.
    producer = Producer(7, DELAY_MS, versioned)
    tensor = torch.from_dlpack(producer)
    assert busy() or WARMING_UP
    assert (tensor.data_ptr(), tensor.shape, tensor.dtype) == (producer.address.value, (2, WIDTH), torch.int32)
    assert all_are(tensor, 7)

    # Deleted while PyTorch has yet to read it, and Rust wants memory again.
    torch.cuda._sleep(CYCLES)
    copy = tensor.clone()
    del tensor
    assert busy() or WARMING_UP
    again = torch.from_dlpack(Producer(9, 0, versioned))
    assert all_are(copy, 7) and all_are(again, 9)
    assert rust.bytes_in_use() == 8 * WIDTH
    del again
    assert rust.bytes_in_use() == 0

    # To Rust, while PyTorch has yet to write it; and back, while Rust has.
    for cycles, delay in [(CYCLES, 0), (0, DELAY_MS)]:
        torch.cuda._sleep(cycles)
        copy.fill_(20)
        assert increment(copy[1], delay, versioned) == copy[1].data_ptr()
        assert busy() or WARMING_UP
        assert all_are(copy[0], 20) and all_are(copy[1], 21)

    # Rust keeps what PyTorch has let go of, and then calls its deleter.
    before = torch.cuda.memory_allocated()
    increment(copy, DELAY_MS, versioned)
    del copy
    assert torch.cuda.memory_allocated() == before or WARMING_UP
    rust.bytes_in_use()
    # Another thread calls the deleter.
    deadline = time.monotonic() + 60
    while torch.cuda.memory_allocated() != before - 8 * WIDTH:
        assert time.monotonic() < deadline
        time.sleep(0.001)

    square = torch.zeros(4, 4, dtype=torch.int32, device="cuda")
    for wrong in [square.t(), square[:, :2], square.float()]:
        assert increment(wrong, 0, versioned) == 0
    assert all_are(square, 0)


# The first launch of each kernel waits for the device, and so would hide a race.
WARMING_UP = True
for stream in [torch.cuda.default_stream(), torch.cuda.default_stream(), torch.cuda.Stream()]:
    with torch.cuda.stream(stream):
        check(versioned=True)
        check(versioned=False)
    WARMING_UP = False
print(f"tensors went both ways with PyTorch {torch.__version__}")
