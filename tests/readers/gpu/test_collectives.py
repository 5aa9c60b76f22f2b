from support.kineto import Kineto, picked

import inferprof


def message(name, sent, received, dtype, ranks):
    keys = ("Collective name", "In msg nelems", "Out msg nelems", "dtype", "Group size")
    return dict(zip(keys, (name, sent, received, dtype, ranks), strict=True))


def test_operation_bytes_and_group_from_each_place_that_records_them(tmp_path):
    trace = Kineto()
    gather = message("_allgather_base", 100, 400, "BFloat16", 4)
    trace.kernel("ncclDevKernel_Generic_2", 100, 1, at=1, **gather)
    scatter = message("_reduce_scatter_base", 800, 100, "Float", 8)
    trace.event("cpu_op", "record_param_comms", 10, 5, **scatter)
    trace.kernel("rcclGenericKernel<1>", 101, 1, at=11)
    trace.operator("_C_custom_ar::all_reduce", 20, 5, [[], [8, 64]], ["Scalar", "c10::Half"])
    trace.kernel("void vllm::cross_device_reduce_1stage<__half, 2>(int)", 102, 1, at=21)
    trace.kernel("void deep_ep::internode_ll::dispatch<true>(int)", 103, 1, at=30)
    trace.kernel("ncclDevKernel_SendRecv", 104, 1, at=40)
    frame = "vllm/distributed/kv_transfer/kv_connector/v1/p2p.py(9): start_load_kv"
    trace.event("python_function", frame, 50, 9)
    trace.kernel("ncclDevKernel_SendRecv", 105, 1, at=51)
    trace.kernel("Memcpy PtoP", 106, 1, at=53, cat="gpu_memcpy", bytes=77)
    trace.kernel("index_kernel", 107, 1, at=55)
    profile = inferprof.open(trace.save(tmp_path / "trace.json"))
    kernels = profile.sql("FROM kernels ORDER BY start_ns")
    assert picked(kernels, "operation", "bytes", "group_size") == [
        ("all_gather", 400 * 2, 4),
        ("reduce_scatter", 800 * 4, 8),
        ("all_reduce", 8 * 64 * 2, 2),
        ("dispatch", None, None),
        ("send_recv", None, None),
        ("kv_transfer", None, None),
        ("kv_transfer", 77, None),
        (None, None, None),
    ]
    assert picked(profile.sql("FROM spans WHERE category = 'kv_transfer'"), "name") == [(frame,)]


def test_what_pytorch_asked_for_comes_before_the_name_of_nccls_kernel(tmp_path):
    trace = Kineto()
    for at, asked in ((10, "nccl:all_to_all"), (20, "nccl:all_reduce"), (30, "nccl:coalesced")):
        trace.operator("record_param_comms", at, 8).range(asked, at + 1, 5)
        trace.kernel("ncclKernel_SendRecv_RING", 100 + at, 1, at=at + 2)
    trace.operator("c10d::_allgather_base_", 40, 5)
    trace.kernel("ncclKernel_SendRecv_RING", 140, 1, at=42)
    kernels = inferprof.open(trace.save(tmp_path / "a.json")).sql("FROM kernels ORDER BY start_ns")
    operations = [row["operation"] for row in kernels]
    assert operations == ["all_to_all", "all_reduce", "send_recv", "all_gather"]
