// Descriptors, device nodes, and objects that are still in use.
#include <sys/stat.h>

#include "viewer/rules/calls/failed_call.hpp"

namespace rdmatrace::rules {
namespace {

std::string quoted_path(const Call& open) { return base::printable(open.args["path"].bytes()); }

/// Why libibverbs leaves out the first kernel device that `list` lacks.
Verdict hidden_device(const Call& list) {
  Verdict verdict;
  list.evidence.get().each("kernel_devices", [&](const Value& device) {
    bool is_listed = false;
    list.args.get().each("devices", [&](const Value& listed) {
      is_listed = is_listed || listed["name"].bytes() == device["name"].bytes();
    });
    if (is_listed || verdict) return;
    const std::string name = base::printable(device["name"].bytes());
    const std::string node = "/dev/infiniband/" + base::printable(device["node"].bytes());
    const std::string driver = base::printable(device["driver"].bytes());
    if (device["node_exists"].number() == 0) {
      verdict = {
          .rule = Rule::DeviceMissing,
          .reason = fmt::format("{} is hidden, because its device node is missing", name),
          .cause =
              fmt::format("the kernel has {}, but {} does not exist, so libibverbs leaves the device out", name, node),
          .fix = "give the process /dev/infiniband: in a container pass the device in, and on a host check udev"};
    } else {
      verdict = {
          .rule = Rule::DeviceMissing,
          .reason = fmt::format("{} is hidden, because no provider claims it", name),
          .cause = fmt::format("the kernel has {}{} and {} exists, but libibverbs loaded no provider library for it",
                               name, driver.empty() ? "" : " (driver " + driver + ")", node),
          .fix =
              "install the provider (ibverbs-providers), of the same version as libibverbs, and check its entry in "
              "/etc/libibverbs.d"};
    }
  });
  return verdict;
}

/// Finds lists of devices that were not empty, and still lacked a device of the kernel's.
class HiddenDevices : public Check {
 public:
  void control_call(const Process& process, const read::Event& event) override {
    if (!event.is(CallId::ibv_get_device_list) || event.failed || event.abandoned || event.unfinished) return;
    size_t listed = 0;
    size_t in_kernel = 0;
    event.args.each("devices", [&](const Value&) { ++listed; });
    event.evidence.each("kernel_devices", [&](const Value&) { ++in_kernel; });
    if (listed != 0 && listed < in_kernel) short_lists_[process.index] = Call(event);
  }

  void report(const Context& context, Findings& findings) override {
    for (const auto& [index, list] : short_lists_) {
      const Process& process = context.job.processes()[index];
      Verdict verdict = hidden_device(list);
      if (!verdict) continue;
      // Containers are often given only some of a host's devices. It matters if the program found none that it wanted.
      verdict->severity = process.devices.empty() ? Severity::Warning : Severity::Note;
      verdict->process = &process;
      verdict->at = list.at;
      verdict->noticed = list.at.time;
      findings.push_back(std::move(*verdict));
    }
  }

 private:
  std::map<size_t, Call> short_lists_;  // The latest of each process.
};

}  // namespace

Verdict descriptor_limit(const Context& /*context*/, const FailedCall& failed) {
  if (!failed.is_any({EMFILE, ENFILE})) return std::nullopt;
  if (failed.error == ENFILE) {
    return Finding{.rule = Rule::DescriptorLimit,
                   .reason = "the whole system ran out of open files",
                   .cause = "ENFILE means that fs.file-max was reached",
                   .fix = "raise fs.file-max, or find the process that leaks files"};
  }
  Finding finding{.rule = Rule::DescriptorLimit,
                  .reason = "the process ran out of file descriptors",
                  .cause = "RLIMIT_NOFILE was reached",
                  .fix = "raise `ulimit -n`, or close descriptors that are no longer needed"};
  if (const Value limit = failed.evidence("limits")["nofile"])
    finding.cause = fmt::format("RLIMIT_NOFILE is {}, and all of those are in use", limit.number());
  const model::Failure& failure = failed.failure;
  std::vector<std::string> holders;
  const auto add = [&](ObjectKind kind, std::string_view noun, std::string_view each) {
    if (failure.live_count(kind) != 0) holders.push_back(count_text(failure.live_count(kind), noun).append(each));
  };
  add(ObjectKind::CmChannel, "CM event channel", "");
  add(ObjectKind::Channel, "completion channel", "");
  add(ObjectKind::Context, "open device", " (two each)");
  if (!holders.empty()) finding.evidence.push_back("RDMA objects that hold descriptors: " + list_text(holders));
  if (failure.call.is(CallId::rdma_create_id) && failure.call.args["channel"].handle() == 0) {
    finding.evidence.push_back(fmt::format("an id made with no channel opens one of its own, and {} are alive",
                                           failure.live_count(ObjectKind::CmId)));
    finding.fix = "raise `ulimit -n`, or pass one shared channel to rdma_create_id";
  }
  return finding;
}

Verdict device_permission(const Context& /*context*/, const FailedCall& failed) {
  if (failed.syscall == nullptr || !failed.is_any({EACCES, EPERM}) ||
      !failed.syscall->args["path"].bytes().starts_with("/dev/"))
    return std::nullopt;
  const std::string path = quoted_path(*failed.syscall);
  Finding finding{.rule = Rule::DevicePermission,
                  .reason = "the process may not open " + path,
                  .cause = "opening " + path + " was denied",
                  .fix = fmt::format("give the user read and write access to {}, by a udev rule or its group", path)};
  const Value node = failed.syscall->evidence["node"];
  const Value limits = failed.evidence("limits");
  if (node["exists"].number() != 0) {
    finding.cause = fmt::format("{} has mode {:04o}, owner {} and group {}", path, node["mode"].number() & 07777,
                                node["uid"].number(), node["gid"].number());
  }
  if (limits)
    finding.cause +=
        fmt::format("; the process runs as user {} and group {}", limits["euid"].number(), limits["egid"].number());
  const bool mode_allows_all = (node["mode"].number() & (S_IROTH | S_IWOTH)) == (S_IROTH | S_IWOTH);
  if (failed.error == EPERM || mode_allows_all) {
    finding.evidence.emplace_back("its mode is not what stops it, so a device cgroup or a security module does");
    finding.fix = "allow the device in the container's or the unit's device policy";
  }
  return finding;
}

Verdict device_missing(const Context& /*context*/, const FailedCall& failed) {
  if (Verdict hidden = hidden_device(failed.call)) return hidden;
  if (failed.syscall != nullptr && failed.is_any({ENOENT, ENXIO, ENODEV}) &&
      failed.syscall->args["path"].bytes().starts_with("/dev/")) {
    const std::string path = quoted_path(*failed.syscall);
    const bool is_cm = path.ends_with("rdma_cm");
    return Finding{
        .rule = Rule::DeviceMissing,
        .reason = fmt::format("the device node {} is missing", path),
        .cause = fmt::format("opening {} failed with {}", path, error_text(failed.error)),
        .fix = is_cm ? "load the module rdma_ucm; in a container, pass /dev/infiniband/rdma_cm in"
                     : "give the process /dev/infiniband: in a container pass the device in, and on a host check udev"};
  }
  const bool lists = failed.call.is(CallId::ibv_get_device_list);
  if (!lists || !failed.is_any({0, ENOSYS, ENODEV})) return std::nullopt;
  Finding finding{
      .rule = Rule::DeviceMissing,
      .reason = "the kernel offers no RDMA device",
      .cause = "/sys/class/infiniband_verbs lists none",
      .fix =
          "load the card's driver and ib_uverbs; in a container or a network namespace, make the device visible there"};
  // Libraries that can do without RDMA ask all the same.
  const read::Ending& ending = failed.process.ending();
  const bool went_badly =
      ending.how == read::Ending::How::Signal || (ending.how == read::Ending::How::Exit && ending.status != 0);
  if (!went_badly && failed.failure.call.is(CallId::ibv_get_device_list)) finding.severity = Severity::Note;
  return finding;
}

std::unique_ptr<Check> hidden_devices() { return std::make_unique<HiddenDevices>(); }

Verdict object_busy(const Context& context, const FailedCall& failed) {
  const model::Failure& failure = failed.failure;
  if (failed.error == EBUSY && failure.call.type->has(format::kDestroys) && !failure.groups.empty()) {
    return Finding{.rule = Rule::ObjectBusy,
                   .reason = object_name(failure.call.object) + " is still attached to a multicast group",
                   .cause = "it was never detached from " + describe::gid_text(failure.groups.front()),
                   .fix = "call ibv_detach_mcast for each of its groups first"};
  }
  // Soft-RoCE gives EINVAL for an MR that a window is bound to.
  if (!failed.is_any({EBUSY, EINVAL}) || failure.users.empty()) return std::nullopt;
  const std::string name = object_name(failure.call.object);
  std::vector<std::string> names;
  Finding finding{.rule = Rule::ObjectBusy, .reason = name + " is still in use"};
  for (const auto& [id, user] : failure.users) {
    names.push_back(object_name(id));
    if (user.maker != nullptr)
      finding.evidence.push_back(fmt::format("{} was made by {} {}", names.back(), user.maker->name,
                                             context.when_and_where(failed.process, user.made)));
  }
  if (failure.user_count > names.size()) names.push_back(fmt::format("{} more", failure.user_count - names.size()));
  finding.cause = fmt::format("{} {} still alive, and {} {}", list_text(names), failure.user_count == 1 ? "is" : "are",
                              failure.user_count == 1 ? "uses" : "use", name);
  finding.fix = fmt::format("destroy {} before {}", failure.user_count == 1 ? "it" : "them", name);
  return finding;
}

}  // namespace rdmatrace::rules
