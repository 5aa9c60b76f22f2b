"""A stand-in for `torch.cuda` over CPU tensors, with the rules of real graphs and events.

A graph holds the ATen operators that ran while it was captured, with their very tensors, and a
replay runs no Python of the engine. An operator that would wait for a device fails the capture.
"""

from contextlib import contextmanager
from time import perf_counter_ns, sleep

from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_NEEDS_THE_HOST = ("_local_scalar_dense", "lift_fresh", "nonzero", "masked_select")


class _Graph(TorchDispatchMode):
    def __init__(self, cuda):
        super().__init__()
        self.cuda, self.nodes = cuda, []

    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        assert not any(name in str(operator) for name in _NEEDS_THE_HOST), operator
        result = operator(*arguments, **keywords or {})

        def again():
            new = operator(*arguments, **keywords or {})
            for fixed, value in zip(tree_leaves(result), tree_leaves(new), strict=True):
                if fixed.data_ptr() != value.data_ptr():
                    fixed.copy_(value)

        self.nodes.append(again)
        return result

    def replay(self):
        self.cuda.replays += 1
        for node in self.nodes:
            node()


class _Event:
    def __init__(self, cuda, enable_timing=False, external=False):
        assert enable_timing
        self.cuda, self.external = cuda, external

    def record(self):
        if self.cuda.capturing:
            assert self.external
            self.cuda.capturing.nodes.append(self.record)
        else:
            self.time_ns = max(perf_counter_ns(), self.cuda.busy_until_ns)

    def query(self):
        return self.time_ns <= perf_counter_ns()

    def synchronize(self):
        while not self.query():
            sleep(0.001)
        self.cuda.synchronize()

    def elapsed_time(self, later):
        return (later.time_ns - self.time_ns) / 1e6


class FakeCuda:
    def __init__(self):
        self.capturing = None
        self.captures = self.replays = self.waits = self.busy_until_ns = 0
        self.CUDAGraph = lambda: _Graph(self)
        self.Event = lambda **options: _Event(self, **options)
        self.Stream = self.set_device = lambda device: None
        self.graph_pool_handle = object

    def work(self, seconds):
        """Queues a kernel, which the host does not wait for."""
        self.busy_until_ns = max(perf_counter_ns(), self.busy_until_ns) + round(seconds * 1e9)

    def synchronize(self, device=None):
        assert not self.capturing
        self.waits += 1

    @contextmanager
    def graph(self, graph, pool, stream, capture_error_mode):
        self.captures += 1
        self.capturing = graph
        with graph:
            yield
        self.capturing = None
