"""The benchmark's reading of a profiler's trace."""

import json

from traces import Kernel, read_counts, read_profile


def profile_of(tmp_path, on_gpu, *events):
    fields = ["cat", "name", "ts", "dur", "tid"]
    listed = [dict(zip(fields, event, strict=True), ph="X") for event in events]
    (tmp_path / "trace").write_text(json.dumps({"traceEvents": [{"ph": "M"}, *listed]}))
    return read_profile(tmp_path / "trace", on_gpu)


def test_a_gpus_kernels_launches_and_waits_are_counted_apart(tmp_path):
    calls = ["cudaLaunchKernel", "cudaGraphLaunch", "cudaMemcpyAsync", "cudaEventRecord"]
    calls += ["cudaStreamSynchronize", "cudaEventSynchronize", "cudaDeviceSynchronize"]
    profile = profile_of(
        tmp_path,
        True,
        ("cpu_op", "aten::mm", 0, 9000, 1),
        ("cuda_driver", "cuLaunchKernelEx", 0, 1, 1),
        *(("cuda_runtime", call, 0, 1, 1) for call in calls),
        ("kernel", "gemm", 0, 3000, 7),
        *[("kernel", "add", 0, 2000, 7)] * 2,
    )
    assert profile.kernels == [Kernel("add", 4, 2), Kernel("gemm", 3, 1)]
    assert (profile.busy_ms, profile.launches, profile.waits) == (7, 4, 2)


def test_a_cpu_ops_time_leaves_out_the_ops_that_it_calls(tmp_path):
    profile = profile_of(
        tmp_path,
        False,
        ("cpu_op", "aten::mm", 1000, 4000, 1),
        ("cpu_op", "aten::matmul", 1000, 7000, 1),
        ("cpu_op", "MatmulBackward", 0, 9000, 1),
        ("cpu_op", "aten::_local_scalar_dense", 2000, 1000, 2),
    )
    assert [kernel.milliseconds for kernel in profile.kernels] == [4, 3, 2, 1]
    assert (profile.kernels[0].name, profile.launches, profile.waits) == ("aten::mm", None, 1)


def test_collectives_are_counted_by_kind_and_an_ops_own_reads_are_no_waits(tmp_path):
    calls = ["_allgather_base_", "_reduce_scatter_base_", "allreduce_", "barrier"]
    profile_of(
        tmp_path,
        False,
        *(("cpu_op", f"c10d::{call}", 0, 1, 1) for call in calls),
        ("cpu_op", "aten::_fused_adamw_", 10, 10, 1),
        ("cpu_op", "aten::item", 12, 1, 1),
        ("cpu_op", "aten::is_nonzero", 30, 5, 1),
        ("cpu_op", "aten::item", 31, 1, 1),
    )
    counts = read_counts(tmp_path / "trace", on_gpu=False)
    assert counts == {"gathers": 1, "reductions": 2, "others": 1, "waits": 1}
