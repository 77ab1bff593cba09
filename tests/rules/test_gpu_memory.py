"""GPU memory, on built traces: no GPU takes part. One refused dma-buf is real, on Soft-RoCE."""

import pytest

from findings import assert_first, text_of
from harness.builder import ALL_ACCESS

NCCL = "/usr/lib/libnccl.so.2"
ON_A_GPU = {"memory": {"device_memory": 1, "peer_memory": 1}}
LITTLE_MEMLOCK = {"memlock": 65536, "pinned_bytes": 0}


def register_dmabuf(process, error=None, evidence=None, **changes):
    args = {"pd": process.pd, "offset": 0, "length": 1 << 20, "iova": 0x10000, "fd": 7, "access": ALL_ACCESS} | changes
    if error:
        return process.call("ibv_reg_dmabuf_mr", process.pd, error, evidence=evidence, **args)
    process.make("mr", "ibv_reg_dmabuf_mr", object={"lkey": 0x777, "rkey": 0x777, "pd": process.pd}, **args)
    return 0x777


@pytest.mark.parametrize("how", ["dma-buf", "by its address"])
def test_a_protection_error_on_valid_gpu_memory_points_to_acs(job, how):
    out, _ = job.connect(*job.processes(2, library=NCCL))
    out.send(lkey=register_dmabuf(out.process) if how == "dma-buf" else out.process.register(evidence=ON_A_GPU))
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    assert assert_first(job.findings(), "gpu-direct", how, "ACS", "IOMMU", "NCCL_NET_GDR_LEVEL=LOC")["likely"]


@pytest.mark.parametrize("status", ["IBV_WC_REM_ACCESS_ERR", "IBV_WC_REM_OP_ERR"])
def test_a_write_into_a_gpu_names_the_host_of_that_gpu(job, status):
    out, into = job.connect(job.process(host="node1"), job.process(host="node2"))
    out.send("IBV_WR_RDMA_WRITE", rkey=register_dmabuf(into.process))
    out.complete_send(status)
    assert job.verdict() == [("error", "gpu-direct", [into.process])]


def test_gpu_memory_that_is_overrun_is_the_programs_fault(job):
    out, _ = job.connect(*job.processes(2))
    out.send(length=(1 << 20) + 1, lkey=register_dmabuf(out.process))
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    assert job.verdict() == [("error", "local-buffer", [out.process])]


def test_valid_host_memory_is_said_to_be_valid(job):
    out, _ = job.connect(*job.processes(2))
    out.send()
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    text = text_of(assert_first(job.findings(), "unexplained", "was checked and is valid"))
    assert "not covered" not in text and "ACS" not in text


@pytest.mark.parametrize(
    "error, changes, exporter, words, likely",
    [
        ("EBADF", {}, None, "fd 7 is not an open descriptor", False),
        ("EINVAL", {"iova": 0x10040}, "nv_dmabuf", "differ within their page", False),
        ("EINVAL", {}, "", "is not a dma-buf", False),
        ("EINVAL", {"offset": 4096}, "nv_dmabuf", "leaves the dma-buf", False),
        ("EINVAL", {}, "nv_dmabuf", "would not map", True),
        ("ENOMEM", {}, "nv_dmabuf", "does not count against RLIMIT_MEMLOCK", True),
    ],
)
def test_a_refused_dmabuf_gets_its_cause(job, error, changes, exporter, words, likely):
    process = job.process()
    dmabuf = {"is_open": exporter is not None, "exporter": exporter or "", "size": 1 << 20}
    register_dmabuf(process, error, {"memory": {"dmabuf": dmabuf}, "limits": LITTLE_MEMLOCK}, **changes)
    process.exit(1)
    assert assert_first(job.findings(), "mr-dmabuf", words)["likely"] == likely


def test_a_driver_with_no_dmabuf_support(rdmatrace, lab):
    result = lab.trace("host_providers dmabuf")
    assert (result.status, result.stdout) in [(1, "EOPNOTSUPP\n"), (1, "EPROTONOSUPPORT\n")]
    assert_first(rdmatrace.findings(result.traces), "mr-dmabuf", "rxe0", "nvidia_peermem, which is not loaded")


@pytest.mark.parametrize("path, rule", [("/dev/nvidia0", "mr-device-memory"), ("[heap]", "memlock-limit")])
def test_gpu_memory_is_not_held_to_the_limit_on_locked_memory(job, path, rule):
    process = job.process()
    region = {"start": 0x900000, "end": 0xA00000, "permissions": "rw-s", "path": path}
    evidence = {"memory": {"regions": [region]}, "limits": LITTLE_MEMLOCK}
    process.register(addr=0x900000, length=1 << 20, error="ENOMEM", evidence=evidence)
    assert_first(job.findings(), rule)
