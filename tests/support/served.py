"""A server's recording, step by step and without operators. Times are milliseconds."""

import json


class Served:
    def __init__(self, kv_blocks=1000):
        header = {"version": 1, "source": "engine", "epoch_ns": 0, "device": {}}
        self.events = [{"ph": "M", "name": "inferprof_recording", "pid": 1, "args": header}]
        self.now, self._steps, self._kv_blocks = 0, 0, kv_blocks
        self._lives = {}

    def arrive(self, *requests, at=None):
        for request in requests:
            self._lives[request] = {"arrival": self.now if at is None else at, "token_times": []}
        return self

    def step(self, prefill=None, decode="", *, times=1, used=0, preemptions=0, **stages):
        """`prefill` maps requests to their tokens; each letter of `decode` is a request."""
        members = [(name, "prefill", tokens) for name, tokens in (prefill or {}).items()]
        members += [(name, "decode", 1) for name in decode]
        for _ in range(times):
            self._step(members, stages or {"forward": 10})
            gauges = {"kv_blocks_used": used, "kv_blocks_total": self._kv_blocks}
            self._event("C", "engine", self.now, **gauges, preemptions=preemptions)
        return self

    def _step(self, members, stages):
        start = self.now
        for name, length in stages.items():
            self._event("X", name, self.now, length, "stage", step=self._steps)
            self.now += length
        phases = {phase for _, phase, _ in members}
        phase = phases.pop() if len(phases) == 1 else "mixed"
        listed = [dict(zip(("request", "phase", "tokens"), each, strict=True)) for each in members]
        self._event("X", phase, start, self.now - start, "step", step=self._steps, members=listed)
        self._steps += 1
        for request, *_ in members:
            life = self._lives.setdefault(request, {"arrival": start, "token_times": []})
            life.setdefault("scheduled", start)
            life["token_times"].append(self.now)

    def _event(self, ph, name, at, length=0, cat=None, request=None, **args):
        fields = {"ts": 1000 * at, "dur": 1000 * length, "cat": cat, "id": request, "args": args}
        self.events.append({"ph": ph, "name": name, "pid": 1, **fields})

    def save(self, path, **of_each):
        """A request gets a token from each of its steps, and ends with the last."""
        for request, life in self._lives.items():
            times, of_request = life["token_times"], {"cat": "request", "request": request}
            self._event("b", "request", life["arrival"], **of_request, **of_each)
            self._event("n", "scheduled", life["scheduled"], **of_request)
            self._event("n", "first_token", times[0], **of_request)
            self._event("e", "request", times[-1], **of_request, output_tokens=len(times))
        path.write_text(json.dumps(self.events))
        return path
