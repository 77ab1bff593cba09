#include "tracer/record/evidence/gatherer.hpp"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <cstdlib>
#include <string>

#include "tracer/config/small_file.hpp"
#include "tracer/config/store.hpp"
#include "tracer/record/loader/backtrace.hpp"
#include "tracer/record/runtime/atomics.hpp"
#include "tracer/record/runtime/private_stack.hpp"

namespace rdmatrace::record {
namespace {

constexpr size_t kMaxRegions = 6;
constexpr size_t kMaxDevices = 32;

uint64_t soft_limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

uint64_t number_after(std::string_view text, std::string_view label, int base) {
  const size_t at = text.find(label);
  return at != std::string_view::npos ? std::strtoull(&text[at + label.size()], nullptr, base) : 0;
}

/// From "start-end permissions offset device inode path".
api::Region parse_region(std::string_view line) {
  api::Region region{};
  char* after = nullptr;
  region.start = std::strtoull(line.data(), &after, 16);
  region.end = std::strtoull(after + 1, &after, 16);
  line.remove_prefix(std::min<size_t>(after + 1 - line.data(), line.size()));
  line.copy(region.permissions, 4);
  for (int field = 0; field < 4; ++field)
    line.remove_prefix(std::min(line.find_first_not_of(' ', line.find(' ')), line.size()));
  line.copy(region.path, sizeof region.path - 1);
  return region;
}

bool is_gpu_node(std::string_view path) {
  return path.starts_with("/dev/nvidia") || path.starts_with("/dev/kfd") || path.starts_with("/dev/dri/") ||
         path.starts_with("/dev/accel");
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace

void Gatherer::add_stack() { evidence_.stack = {stack_.data(), capture_stack(stack_)}; }

void Gatherer::add_limits() {
  std::array<char, 8192> buffer{};
  std::string_view status;
  std::array<char, 64> map_buffer{};
  std::string_view uid_map;
  with_spare_descriptors([&] {
    status = config::read_small_file("/proc/thread-self/status", buffer);
    uid_map = config::read_small_file("/proc/self/uid_map", map_buffer);
  });
  // The capability counts only in the initial user namespace, which maps every user.
  const bool is_initial = uid_map.empty() || uid_map.find("4294967295") != std::string_view::npos;
  const bool can_lock = is_initial && (number_after(status, "\nCapEff:", 16) >> CAP_IPC_LOCK & 1) != 0;
  limits_ = {soft_limit(RLIMIT_NOFILE),
             soft_limit(RLIMIT_MEMLOCK),
             number_after(status, "\nVmPin:", 10) << 10,
             geteuid(),
             getegid(),
             can_lock};
  evidence_.limits = &limits_;
}

void Gatherer::add_region(const api::Region& region) {
  const bool is_plain = region.permissions[0] == 'r' && region.permissions[1] == 'w' &&
                        !std::string_view(region.path).starts_with("/dev/");
  if (regions_.size() < kMaxRegions && (regions_.empty() || !is_plain)) regions_.push_back(region);
}

void Gatherer::add_memory(uint64_t address, uint64_t length) {
  const uint64_t end = address + std::clamp<uint64_t>(length, 1, std::max<uint64_t>(UINT64_MAX - address, 1));
  uint64_t covered = address;
  bool has_map = false;
  with_spare_descriptors([&] {
    config::each_line("/proc/self/maps", [&](std::string_view line) {
      const api::Region region = parse_region(line);
      has_map = true;
      if (is_gpu_node(region.path)) std::copy(std::begin(region.path), std::end(region.path), gpu_node_.begin());
      if (region.end <= covered || region.start >= end) return;
      if (region.start > covered) add_region({covered, region.start, {}, {}});
      add_region(region);
      covered = region.end;
    });
  });
  if (!has_map) return;
  if (covered < end) add_region({covered, end, {}, {}});
  add_foreign_memory(false);
  memory_.regions = {regions_.data(), regions_.size()};
  memory_.gpu_node = gpu_node_[0] != '\0' ? gpu_node_.data() : nullptr;
}

void Gatherer::add_dmabuf(int fd) {
  constexpr std::string_view kExporter = "\nexp_name:\t";
  std::array<char, 1024> buffer{};
  std::string_view info;
  dmabuf_.is_open = fcntl(fd, F_GETFD) != -1;
  with_spare_descriptors(
      [&] { info = config::read_small_file(("/proc/self/fdinfo/" + std::to_string(fd)).c_str(), buffer); });
  if (const size_t at = info.find(kExporter); at != std::string_view::npos) {
    const std::string_view name = info.substr(at + kExporter.size());
    name.substr(0, name.find('\n')).copy(dmabuf_.exporter, sizeof dmabuf_.exporter - 1);
    dmabuf_.size = number_after(info, "\nsize:", 10);
  }
  add_foreign_memory(false);
  // Without /proc, an open descriptor may be anything.
  if (dmabuf_.is_open == 0 || !info.empty()) memory_.dmabuf = &dmabuf_;
}

void Gatherer::add_foreign_memory(bool is_device_memory) {
  memory_.peer_memory = exists("/sys/module/nvidia_peermem") || exists("/sys/module/nv_peer_mem") ||
                        exists("/sys/kernel/mm/memory_peers") || exists("/sys/kernel/memory_peers") ||
                        exists("/sys/memory_peers");
  memory_.device_memory = is_device_memory;
  evidence_.memory = &memory_;
}

void Gatherer::add_node(const char* path) {
  struct stat status {};
  const bool found = stat(path, &status) == 0;
  node_ = {found, status.st_mode, status.st_uid, status.st_gid};
  evidence_.node = &node_;
}

void Gatherer::add_kernel_devices() {
  const std::string nodes = "/sys/class/infiniband_verbs/";
  with_spare_descriptors([&] {
    const int folder = open(nodes.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) return;
    for (const std::string& node : config::names_in(folder)) {
      api::KernelDevice device{};
      if (devices_.size() == kMaxDevices ||
          config::read_small_file((nodes + node + "/ibdev").c_str(), device.name).empty())
        continue;
      node.copy(device.node, sizeof device.node - 1);
      device.node_exists = exists("/dev/infiniband/" + node);
      std::array<char, PATH_MAX> driver{};
      const ssize_t size = readlink((nodes + node + "/device/driver").c_str(), driver.data(), driver.size());
      const std::string_view target(driver.data(), std::max<ssize_t>(size, 0));
      target.substr(target.rfind('/') + 1).copy(device.driver, sizeof device.driver - 1);
      devices_.push_back(device);
    }
    close(folder);
  });
  evidence_.kernel_devices = {devices_.data(), devices_.size()};
}

void Gatherer::add_totals(const format::QueueSlot& slot) {
  auto* counter = counters_.begin();
  for (const format::Lane& lane : slot.lanes) {
    for (size_t i = 0; i < lane.own.size(); ++i) *counter++ = load_relaxed(lane.own[i]) + load_relaxed(lane.shared[i]);
  }
  totals_ = {{counters_.data(), counters_.size()}, load_relaxed(slot.last_empty_ticks)};
  evidence_.totals = &totals_;
}

}  // namespace rdmatrace::record
