// Gathers what will be gone by the time that anyone reads the trace. All of it needs the stack that on_private_stack()
// gives.
#pragma once

#include <array>
#include <vector>

#include "tracer/api/facts.hpp"
#include "tracer/format/layout.hpp"

namespace rdmatrace::record {

class Gatherer {
 public:
  Gatherer() = default;
  Gatherer(const Gatherer&) = delete;
  Gatherer& operator=(const Gatherer&) = delete;

  void add_stack();
  void add_limits();
  void add_memory(uint64_t address, uint64_t length);
  void add_dmabuf(int fd);
  /// For an MR that is not in the host's memory. It reads no file.
  void add_foreign_memory(bool is_device_memory);
  void add_node(const char* path);
  void add_kernel_devices();
  void add_totals(const format::QueueSlot& slot);

  [[nodiscard]] const api::Evidence& evidence() const { return evidence_; }

 private:
  void add_region(const api::Region& region);

  api::Evidence evidence_;
  std::array<uint64_t, 24> stack_{};
  api::Limits limits_{};
  api::Memory memory_{};
  std::vector<api::Region> regions_;
  std::array<char, 128> gpu_node_{};
  api::Dmabuf dmabuf_{};
  api::Node node_{};
  std::vector<api::KernelDevice> devices_;
  std::array<uint64_t, 16> counters_{};
  api::Totals totals_{};
};

}  // namespace rdmatrace::record
