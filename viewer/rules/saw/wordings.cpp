// A message needs a row only if it has neither the name of a call nor the usual text of an errno, status or event.
#include "viewer/rules/saw/wordings.hpp"

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <csignal>

namespace rdmatrace::rules::saw {
namespace {

constexpr Wording failed_call(std::string_view phrase, std::string_view call) {
  return {phrase, Report::Call, 0, {}, call};
}

constexpr std::string_view kNcclRelays = "NCCL reports this after an earlier failure, here or in another rank.";
constexpr std::string_view kTimedOut = "A collective operation waited too long for other ranks.";
constexpr std::string_view kNoTransport = "Open MPI could not start that transport, and does not say why.";
constexpr std::string_view kSpdkRelays = "SPDK reports this after a failure of the connection.";
constexpr std::string_view kSocketFailed =
    "The TCP socket over which the two ends exchange addresses failed, usually because the other end had given up.";

constexpr Wording kWordings[] = {
    // NCCL, and PyTorch above it.
    {"got completion", Report::Completion},
    {"got cqe with error", Report::Completion},
    {"connection closed by remote peer", Report::Aftermath, 0,
     "That is NCCL's TCP socket to another rank, which closes when that rank ends or gives up."},
    {"remote process exited", Report::Aftermath, 0, kNcclRelays},
    {"ncclremoteerror", Report::Aftermath, 0, kNcclRelays},
    {"ncclsystemerror", Report::Aftermath, 0, kNcclRelays},
    {"unhandled system error", Report::Aftermath, 0, kNcclRelays},
    failed_call("no device found", "ibv_get_device_list"),
    {"watchdog caught collective operation timeout", Report::Wait, 0, kTimedOut},
    {"operations have failed or timed out", Report::Wait, 0, kTimedOut},
    {"watchdog got stuck", Report::Wait, 0, kTimedOut},

    // UCX. On mlx5 it reads completions itself, and prints the card's syndrome in place of a status.
    {"synd 0x1", Report::Status, IBV_WC_LOC_LEN_ERR},
    {"synd 0x2", Report::Status, IBV_WC_LOC_QP_OP_ERR},
    {"synd 0x4", Report::Status, IBV_WC_LOC_PROT_ERR},
    {"synd 0x5", Report::Status, IBV_WC_WR_FLUSH_ERR},
    {"synd 0x6", Report::Status, IBV_WC_MW_BIND_ERR},
    {"synd 0x10", Report::Status, IBV_WC_BAD_RESP_ERR},
    {"synd 0x11", Report::Status, IBV_WC_LOC_ACCESS_ERR},
    {"synd 0x12", Report::Status, IBV_WC_REM_INV_REQ_ERR},
    {"synd 0x13", Report::Status, IBV_WC_REM_ACCESS_ERR},
    {"synd 0x14", Report::Status, IBV_WC_REM_OP_ERR},
    {"synd 0x15", Report::Status, IBV_WC_RETRY_EXC_ERR},
    {"synd 0x16", Report::Status, IBV_WC_RNR_RETRY_EXC_ERR},
    {"synd 0x22", Report::Status, IBV_WC_REM_ABORT_ERR},
    {"transport retry count exceeded", Report::Status, IBV_WC_RETRY_EXC_ERR},
    {"receive no ready retry count exceeded", Report::Status, IBV_WC_RNR_RETRY_EXC_ERR},
    {"completion with error", Report::Completion},
    {"endpoint timeout", Report::Completion, 0, "UCX says this when a peer stops acknowledging its requests."},
    {"unhandled timeout error", Report::Wait, 0,
     "UCX sent datagrams on a UD QP, and accepted no answer within UCX_UD_TIMEOUT. If the peer was alive and the "
     "datagrams arrived, see `rdmatrace explain sl`."},
    {"failed to allocate memory pool", Report::Aftermath, 0,
     "UCX could not allocate or register more buffers, and prints its own error code for that."},
    {"connection reset by remote peer", Report::Aftermath, 0, "UCX says this when a peer has gone."},
    {"destination is unreachable", Report::Aftermath, 0,
     "None of the transports that UCX could start, within UCX_TLS and UCX_NET_DEVICES, reaches the peer."},
    {"no auxiliary transport", Report::Aftermath, 0,
     "UCX connects RC QPs over a UD transport, which UCX_TLS leaves out or which failed to start."},

    // libfabric.
    {"fi cq readerr", Report::Completion},
    {"fi # failed", Report::Aftermath, 0, "A libfabric call failed, usually because of a verbs call beneath it."},
    {"libfabric # call failed", Report::Aftermath},

    // Open MPI.
    {"pml # cannot be selected", Report::Aftermath, 0, kNoTransport},
    {"no components were able to be opened", Report::Aftermath, 0, kNoTransport},
    {"error initializing an openfabrics device", Report::Aftermath, 0, kNoTransport},
    {"no openfabrics connection schemes", Report::Aftermath, 0,
     "Open MPI's openib transport has no way to set up connections on that port; RoCE needs its rdmacm scheme. It "
     "decides that without a failed call. Use `--mca pml ucx` instead."},
    {"retry exceeded error", Report::Status, IBV_WC_RETRY_EXC_ERR},
    {"error polling # cq", Report::Completion},
    {"time limit for job execution", Report::Wait, 0, "mpirun stopped the job at its --timeout."},

    // SPDK.
    {"error on cq", Report::Completion},
    {"cq error on queue pair", Report::Completion},
    {"cq transport error", Report::Completion, 0, kSpdkRelays},
    {"in failed state", Report::Aftermath, 0, kSpdkRelays},
    {"failed to create admin qpair", Report::Aftermath, 0, kSpdkRelays},

    // perftest, rping and the pingpong programs.
    {"failed status", Report::Completion},
    {"completion failed", Report::Completion},
    failed_call("get context", "ibv_open_device"),
    failed_call("no ib devices found", "ibv_get_device_list"),
    failed_call("ib device # not found", "ibv_get_device_list"),
    failed_call("unable to find the infiniband", "ibv_get_device_list"),
    failed_call("couldn t allocate mr", "ibv_reg_mr"),
    failed_call("couldn t request cq notification", "ibv_req_notify_cq"),
    failed_call("couldn t connect to remote qp", "ibv_modify_qp"),
    failed_call("unable to connect the hca", "ibv_modify_qp"),
    failed_call("wait for connected state", "rdma_connect"),
    {"couldn t create ib resources", Report::Aftermath},
    {"failed to complete run iter", Report::Aftermath},
    {"couldn t read write remote address", Report::Aftermath, 0, kSocketFailed},
    {"couldn t read remote address", Report::Aftermath, 0, kSocketFailed},
    {"failed to exchange data", Report::Aftermath, 0, kSocketFailed},
    {"did not get message for", Report::Wait},
    {"disconnect event", Report::CmEvent, RDMA_CM_EVENT_DISCONNECTED},
    {"wait for rdma # # state 10", Report::CmEvent, RDMA_CM_EVENT_DISCONNECTED,
     "In rping, state 10 means that the connection has ended."},
    {"wait for rdma # # state 11", Report::Completion, 0, "In rping, state 11 means that something failed before."},

    // Launchers: mpirun, torchrun, srun and Hydra.
    {"exited on signal", Report::Ending},
    {"has exited due to", Report::Ending},
    {"exited with non zero status", Report::Ending},
    {"process name # # #", Report::Ending},
    {"mpi abort was invoked", Report::Ending},
    {"failed exitcode", Report::Ending},
    {"received by pid", Report::Ending},
    {"closing signal sigterm", Report::Ending, SIGTERM},
    {"exited with exit code", Report::Ending},
    {"bad termination", Report::Ending},
    {"task # out of memory", Report::Ending, SIGKILL},
    {"oom kill", Report::Ending, SIGKILL},
    {"due to time limit", Report::Wait, 0, "Slurm stopped the job at its time limit."},

    // Signal handlers, the C and C++ libraries, and shells.
    {"caught signal", Report::Ending},
    {"segmentation fault", Report::Ending, SIGSEGV},
    {"segfault", Report::Ending, SIGSEGV},
    {"segv", Report::Ending, SIGSEGV},
    {"failing at address", Report::Ending, SIGSEGV},
    {"bus error", Report::Ending, SIGBUS},
    {"aborted core dumped", Report::Ending, SIGABRT},
    {"signal aborted", Report::Ending, SIGABRT},
    {"terminate called", Report::Ending, SIGABRT},
};

}  // namespace

std::span<const Wording> wordings() { return kWordings; }

}  // namespace rdmatrace::rules::saw
