"""`diagnose --saw-file` costs what the log costs plus what the job costs, and not their product."""

import resource

from harness.viewer import pick

PROCESSES, LINES = 300, 24_000
# Each line differs from the others in a number or a name that no trace has.
FORMS = [
    "Transport retry count exceeded on mlx5_0:1/IB RC QP {:#x} wqe[0]",
    "ibv_create_cq failed: Cannot allocate memory, vendor_err {}",
    "[login{0}:{0}] rdma_connect failed: Connection refused",
    "srun: error: login{}: Killed",
]


def test_a_long_log_of_a_large_job(rdmatrace, job, tmp_path):
    for _ in range(PROCESSES // 2):
        sender, _ = job.connect(*job.processes(2))
        sender.send("IBV_WR_RDMA_WRITE", length=1 << 20)
        sender.complete_send("IBV_WC_LOC_PROT_ERR")
    traces = job.write()
    log = tmp_path / "job.log"
    log.write_text("".join(FORMS[line % len(FORMS)].format(10_000 + line) + "\n" for line in range(LINES)))

    def cpu_seconds(*args):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        diagnosis = rdmatrace.diagnose(*args)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, diagnosis.get("saw_file")

    job_alone, _ = cpu_seconds(traces)
    log_alone, _ = cpu_seconds("--saw-file", log, traces / "100.rdmatrace")
    both, saw = cpu_seconds("--saw-file", log, traces)
    assert sum(answer["count"] for answer in saw["answers"]) + saw["left_out"] == LINES
    assert both < 3 * (job_alone + log_alone)


def test_lines_that_share_a_search_still_get_their_own_qp(rdmatrace, job, tmp_path):
    a, b = job.processes(2)
    first, second = job.connect(a, b)[0], job.connect(a, b)[0]
    for sender, status in ((first, "IBV_WC_LOC_PROT_ERR"), (second, "IBV_WC_REM_ACCESS_ERR")):
        sender.send("IBV_WR_RDMA_WRITE")
        sender.complete_send(status)
    log = tmp_path / "job.log"
    log.write_text("".join(f"Completion with error on qp_num {qp.qp_num}\n" for qp in (first, second)))
    answers = rdmatrace.diagnose("--saw-file", log, job.write())["saw_file"]["answers"]
    assert sorted(pick(answer, "line", "value") for answer in answers) == [
        (1, "IBV_WC_LOC_PROT_ERR"),
        (2, "IBV_WC_REM_ACCESS_ERR"),
    ]
