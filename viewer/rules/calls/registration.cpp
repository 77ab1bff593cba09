// Memory that cannot be registered.
#include "tracer/api/constants.hpp"
#include "viewer/rules/calls/failed_call.hpp"
#include "viewer/rules/engine/middleware.hpp"

namespace rdmatrace::rules {
namespace {

constexpr uint64_t kWrites =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;

struct Mapping {
  uint64_t start;
  uint64_t end;
  std::string_view permissions;  // Empty for a hole.
  std::string_view path;

  [[nodiscard]] std::string text() const {
    return fmt::format("{}-{} {} {}", hex_text(start), hex_text(end), base::printable(permissions),
                       path.empty() ? "(anonymous)" : base::printable(path));
  }
};

bool registers(const FailedCall& failed) {
  return failed.makes(ObjectKind::Mr) || failed.makes(ObjectKind::Umem) || failed.call.is(CallId::ibv_rereg_mr);
}

std::string range_text(const FailedCall& failed) {
  return fmt::format("the {} at {}", bytes_text(failed.parameter("length").number()),
                     hex_text(failed.parameter("addr").number()));
}

template <class Match>
std::optional<Mapping> find_mapping(const FailedCall& failed, const Match& match) {
  std::optional<Mapping> found;
  failed.evidence("memory").each("regions", [&](const Value& region) {
    const Mapping mapping = {region["start"].number(), region["end"].number(), region["permissions"].bytes(),
                             region["path"].bytes()};
    if (!found && match(mapping)) found = mapping;
  });
  return found;
}

}  // namespace

Verdict mr_access_flags(const Context& /*context*/, const FailedCall& failed) {
  if (!registers(failed)) return std::nullopt;
  const uint64_t access = failed.parameter("access").number();
  const uint64_t remote = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
  const std::string given = "access was " + describe::flags_text(api::kAccess, access);
  if (failed.error == EINVAL && remote != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    return Finding{.rule = Rule::MrAccessFlags,
                   .reason = describe::flags_text(api::kAccess, remote) + " needs IBV_ACCESS_LOCAL_WRITE",
                   .cause = given + ", and memory that a peer may change must be writable locally too",
                   .fix = "add IBV_ACCESS_LOCAL_WRITE"};
  }
  if (failed.error != EOPNOTSUPP || (access & IBV_ACCESS_ON_DEMAND) == 0) return std::nullopt;
  return Finding{.rule = Rule::MrAccessFlags,
                 .reason = "the device does not support IBV_ACCESS_ON_DEMAND",
                 .cause = given,
                 .fix = "register without it; ibv_query_device_ex tells in odp_caps whether it is supported",
                 .likely = true};
}

Verdict memlock_limit(const Context& context, const FailedCall& failed) {
  const Value limits = failed.evidence("limits");
  const uint64_t limit = limits["memlock"].number();
  if (!failed.is_any({ENOMEM, EPERM}) || !limits || limit == UINT64_MAX || limits["cap_ipc_lock"].number() != 0)
    return std::nullopt;
  const uint64_t pinned = limits["pinned_bytes"].number();
  const uint64_t room = limit - std::min(limit, pinned);
  const std::string standing =
      fmt::format("RLIMIT_MEMLOCK is {}, {} are pinned already, and the process lacks CAP_IPC_LOCK", bytes_text(limit),
                  bytes_text(pinned));
  const std::string fix =
      "raise `ulimit -l`: LimitMEMLOCK=infinity in a systemd unit, --ulimit memlock=-1 for a container";
  if (registers(failed)) {
    // Only the host's own pages count against the limit.
    if (!failed.parameter("addr") || mr_device_memory(context, failed)) return std::nullopt;
    const uint64_t length = failed.parameter("length").number();
    const uint64_t pages = length > UINT64_MAX - 2 * kPage
                               ? length
                               : (failed.parameter("addr").number() % kPage + length + kPage - 1) / kPage * kPage;
    if (pages <= room) return std::nullopt;
    return Finding{.rule = Rule::MemlockLimit,
                   .reason = fmt::format("pinning {} would pass the limit on locked memory", bytes_text(length)),
                   .cause = standing,
                   .fix = fix,
                   .values = {{"length", length}, {"memlock", limit}, {"pinned_bytes", pinned}}};
  }
  // Cards pin the memory of their queues too, and how much is the provider's secret.
  constexpr uint64_t kLittleRoom = 1 << 20;
  const bool is_queue = failed.makes(ObjectKind::Cq) || failed.makes(ObjectKind::Qp) || failed.makes(ObjectKind::Srq);
  if (!is_queue || room >= kLittleRoom || failed.syscall == nullptr) return std::nullopt;
  return Finding{.rule = Rule::MemlockLimit,
                 .reason = "the queue's memory would pass the limit on locked memory",
                 .cause = standing,
                 .fix = fix,
                 .likely = true};
}

Verdict mapping_limit(const Context& /*context*/, const FailedCall& failed) {
  // madvise(2) gives EAGAIN when the kernel cannot split a mapping, and ENOMEM for a hole as well.
  if (!registers(failed) || failed.syscall == nullptr || !failed.syscall->is(CallId::sys_madvise) ||
      !failed.is_any({EAGAIN, ENOMEM}) ||
      (failed.error == ENOMEM &&
       (!failed.evidence("memory") || find_mapping(failed, [](const Mapping& m) { return m.permissions.empty(); }))))
    return std::nullopt;
  const uint64_t live = failed.failure.live_count(ObjectKind::Mr);
  return Finding{.rule = Rule::MappingLimit,
                 .reason = "the process has as many mappings as vm.max_map_count allows",
                 .cause = fmt::format("madvise failed with {}: after ibv_fork_init, or with RDMAV_FORK_SAFE, each "
                                      "registration splits a mapping, and the process holds {}",
                                      error_text(failed.error), count_text(live, "MR")),
                 .fix =
                     "do without ibv_fork_init on Linux 5.12 or later, register one pool in place of many buffers, "
                     "or raise vm.max_map_count",
                 .values = {{"live", live}},
                 .likely = true};
}

Verdict mr_device_memory(const Context& /*context*/, const FailedCall& failed) {
  if (!registers(failed) || !failed.is_any({EFAULT, EINVAL, ENOMEM})) return std::nullopt;
  const Value memory = failed.evidence("memory");
  const std::string_view gpu = memory["gpu_node"].bytes();
  const auto is_gpu = [](const Mapping& m) {
    return m.path.starts_with("/dev/nvidia") || m.path.starts_with("/dev/kfd") || m.path.starts_with("/dev/dri/") ||
           m.path.starts_with("/dev/accel");
  };
  // A GPU's memory is only an address range that the runtime has reserved.
  const std::optional<Mapping> mapping = find_mapping(failed, [&](const Mapping& m) {
    return is_gpu(m) || (!gpu.empty() && m.permissions.starts_with("---") && m.path.empty());
  });
  if (!mapping) return std::nullopt;
  const bool has_module = memory["peer_memory"].number() != 0;
  return Finding{
      .rule = Rule::MrDeviceMemory,
      .reason = range_text(failed) + " are GPU memory, which the kernel cannot pin",
      .cause = has_module
                   ? "a peer-memory module is loaded, and did not take this range"
                   : "no peer-memory module (nvidia_peermem) is loaded, and the memory was not given as a dma-buf",
      .evidence = {"the mapping is " + mapping->text(),
                   "the process uses a GPU through " + base::printable(is_gpu(*mapping) ? mapping->path : gpu)},
      .fix =
          "export the memory as a dma-buf and register it with ibv_reg_dmabuf_mr, or load a peer-memory module that "
          "matches the GPU's driver (nvidia_peermem loads only with NVIDIA's own RDMA drivers)" +
          setting_text(failed.process, failed.failure.call.at.site, Setting::GpuDirect),
      .likely = !is_gpu(*mapping) || has_module};
}

Verdict mr_mapping(const Context& /*context*/, const FailedCall& failed) {
  if (!registers(failed) || !failed.parameter("addr")) return std::nullopt;
  if (failed.error == EINVAL && failed.parameter("length").number() == 0) {
    return Finding{.rule = Rule::MrMapping,
                   .reason = "the length is 0",
                   .cause = "the device will not register an empty range",
                   .fix = "register at least one byte, or skip empty buffers",
                   .likely = true};
  }
  if (!failed.is_any({EFAULT, ENOMEM, EPERM, EACCES})) return std::nullopt;
  const uint64_t writes = failed.parameter("access").number() & kWrites;
  const std::optional<Mapping> bad =
      find_mapping(failed, [&](const Mapping& m) { return !m.permissions.starts_with(writes != 0 ? "rw" : "r"); });
  if (!bad) return std::nullopt;
  if (bad->permissions.empty()) {
    return Finding{.rule = Rule::MrMapping,
                   .reason = fmt::format("not all of {} are mapped", range_text(failed)),
                   .cause = fmt::format("nothing is mapped from {} to {}", hex_text(bad->start), hex_text(bad->end)),
                   .fix = "check the address and the length, and that the buffer has not been freed"};
  }
  const bool is_readable = bad->permissions.starts_with('r');
  return Finding{.rule = Rule::MrMapping,
                 .reason = is_readable ? fmt::format("{} was asked for on a read-only mapping",
                                                     describe::flags_text(api::kAccess, writes))
                                       : "the memory is mapped with no access",
                 .cause = fmt::format("{} lie in the mapping {}", range_text(failed), bad->text()),
                 .fix = is_readable ? "register it without the rights to write, or map it writable"
                                    : "make the range accessible before registering it"};
}

}  // namespace rdmatrace::rules
