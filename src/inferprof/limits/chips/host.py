"""This machine's CPU as a chip, by measurement."""

import os
import platform
from pathlib import Path

from msgspec.structs import replace

from inferprof.limits.chips.chip import ESTIMATE, GIB, MIB, Chip
from inferprof.system.resources import cpu_fact, usable_cores

HOST = "host"
_CPUS = Path("/sys/devices/system/cpu")
_USUAL_SIZES = {"cache_mib": 32.0, "memory_gib": 16.0}
# The most that an instruction set can do per fp32 multiply-add, by dtype and LLVM's feature name.
_SPEEDUPS = {
    "fp16": {"avx512fp16": 2, "fullfp16": 2, "amx-fp16": 16},
    "bf16": {"avx512bf16": 2, "bf16": 4, "amx-bf16": 16},
    "int8": {"ssse3": 4, "neon": 4, "i8mm": 8, "amx-int8": 32},
}


def measure_host() -> Chip:
    """The CPUs that this process may use. It takes a few seconds."""
    from inferprof.limits.chips import probes

    model, threads = cpu_model(), usable_cores()
    told = {"cache_mib": _cache_mib(), "memory_gib": _memory_gib()}
    sizes = {name: size or _USUAL_SIZES[name] for name, size in told.items()}
    # Before and after the reading, since a busy spell seldom covers both.
    core_flops = probes.core_flops()
    read_rate = probes.read_bytes_per_s(threads, uncached_bytes(sizes["cache_mib"]))
    fp32_tflops = max(core_flops, probes.core_flops()) * _physical_cores() / 1e12
    features = probes.cpu_features()
    speedups = {"fp64": 0.5, "fp32": 1} | {
        dtype: max((factor for name, factor in factors.items() if name in features), default=1)
        for dtype, factors in _SPEEDUPS.items()
    }
    alone = " or, if that is more, on one times the threads" * probes.may_be_moved_apart(threads)
    scaled = f"{ESTIMATE}: the fp32 rate times the most that this CPU's instruction set can add"
    return Chip(
        name=HOST,
        description=f"{model}, {threads} threads",
        kind="cpu",
        cores=threads,
        peak_tflops={dtype: round(factor * fp32_tflops, 5) for dtype, factor in speedups.items()},
        memory_gib=sizes["memory_gib"],
        memory_tb_per_s=round(read_rate / 1e12, 5),
        cache_mib=sizes["cache_mib"],
        sources={
            "peak_tflops": "measured: multiply-adds in registers on one core, times the cores",
            "memory_tb_per_s": f"measured: a streaming read, on every thread{alone}",
            **dict.fromkeys(("cores", *told), "the operating system"),
            **{name: f"{ESTIMATE}: a usual size" for name, size in told.items() if not size},
            **{f"peak_tflops.{dtype}": scaled for dtype in speedups if speedups[dtype] != 1},
        },
    )


def uncached_bytes(cache_mib: float) -> int:
    """So many that the cache is of no help in reading them."""
    return int(min(max(8 * cache_mib * MIB, 2**28), 2**32))


def with_cached_reads(host: Chip, total_bytes: int) -> Chip:
    """The host for work that reads the same few bytes again and again, partly from the cache."""
    from inferprof.limits.chips import probes

    rate = round(probes.read_bytes_per_s(host.cores, total_bytes) / 1e12, 5)
    if rate <= host.memory_tb_per_s:
        return host
    source = f"measured: a streaming read of {total_bytes // MIB} MiB, with the cache's help"
    return replace(host, memory_tb_per_s=rate, sources=host.sources | {"memory_tb_per_s": source})


def _physical_cores() -> int:
    """Hyperthreads share their core's multipliers."""
    if not hasattr(os, "sched_getaffinity"):
        return usable_cores()
    files = {
        cpu: _CPUS / f"cpu{cpu}/topology/thread_siblings_list" for cpu in os.sched_getaffinity(0)
    }
    return len({file.read_text() if file.exists() else cpu for cpu, file in files.items()})


def cpu_model() -> str:
    return cpu_fact("model name") or platform.machine()


def _memory_gib() -> float | None:
    if not hasattr(os, "sysconf"):
        return None
    return round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / GIB, 1)


def _cache_mib() -> float | None:
    """All instances of the largest cache, each counted once."""
    caches = {
        (int((index / "size").read_text().strip("K\n")), (index / "shared_cpu_list").read_text())
        for index in _CPUS.glob("cpu[0-9]*/cache/index*")
        if (index / "size").exists()
    }
    sizes_kib = [size_kib for size_kib, _ in caches]
    return max(sizes_kib) * sizes_kib.count(max(sizes_kib)) / 1024 if caches else None
