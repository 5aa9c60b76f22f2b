"""Small PyTorch traces, event by event. Times are microseconds."""

import gzip
import json
from itertools import count

import inferprof


class Kineto:
    def __init__(self, rank=None, **header):
        self.header = header | ({} if rank is None else {"distributedInfo": {"rank": rank}})
        self.events = []
        self._correlations = count(1)

    def event(self, cat, name, ts, dur, pid=1, tid=1, **args):
        fields = {"name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}
        self.events.append({"ph": "X", "cat": cat, **fields})
        return self

    def range(self, name, ts, dur):
        return self.event("user_annotation", name, ts, dur)

    def operator(self, name, ts, dur, dims=None, types=None, tid=1):
        shapes = {} if dims is None else {"Input Dims": dims, "Input type": types or []}
        return self.event("cpu_op", name, ts, dur, tid=tid, **shapes)

    def launch(self, ts, call="cudaLaunchKernel", tid=1, **args):
        """Returns the correlation id for the kernels that it launches."""
        correlation = next(self._correlations)
        self.event("cuda_runtime", call, ts, 1, tid=tid, correlation=correlation, **args)
        return correlation

    def kernel(self, name, ts, dur, *, at=None, by=None, stream=7, cat="kernel", device=0, **args):
        """Launched `at` a host time, or `by` an earlier launch, or by nothing recorded."""
        by = by or (0 if at is None else self.launch(at))
        return self.event(cat, name, ts, dur, device, stream, device=device, correlation=by, **args)

    def text(self, **layout):
        return json.dumps({**self.header, "traceEvents": self.events}, **layout)

    def save(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        data = self.text().encode()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
        return path


def views_of(*paths, **target):
    return inferprof.open(*paths, **target)._views


def codes(profile):
    """The count of each notice, by its code."""
    return {notice["code"]: notice["count"] for notice in profile.notices()}


def picked(table, *columns):
    return [tuple(row[column] for column in columns) for row in table]
