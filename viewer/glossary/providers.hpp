// What differs between the families of RDMA devices. Each has one table, in providers.cpp, and no other code names a
// vendor's id.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "viewer/glossary/vocabulary.hpp"

namespace rdmatrace::glossary {

/// What a vendor_err says beyond its status, where a rule can act on that.
enum class Fault : uint8_t { Other, GpuAccess, ReceiveTooShort, NoSuchQp, PeerStopped, PeerUnreachable };

struct VendorError {
  uint32_t value;
  uint32_t status;           // That it comes with. 0 if there is no one.
  std::string_view meaning;  // A clause. Empty if only the status that it comes with is known.
  std::string_view advice = {};
  Fault fault = Fault::Other;
};

/// The sizes in bytes from which a provider lays out a send queue.
struct SendRing {
  uint32_t block;        // A request takes whole blocks, and max_qp_wr counts blocks.
  uint32_t most_blocks;  // For one request, on the cards that allow most.
  uint32_t per_sge;
  uint32_t inline_header;
  // What precedes the SGEs. Every request has room for the largest that the QP may need.
  uint32_t send_header;
  uint32_t rdma_header;
  uint32_t atomic_header;
  uint32_t window_header;
  uint32_t address;  // Added on UD.
};

struct Provider {
  std::string_view name = {};  // Empty for a device that has no table.
  std::string_view description = {};

  std::span<const VendorError> vendor_errors = {};
  bool vendor_errors_are_documented = false;  // If not, their meanings come from users' reports.
  std::string_view vendor_error_layout = {};  // For values that are not in the list.
  std::span<const Entry> counters = {};

  // A try lasts up to timeout_factor x 4.096 us x 2^max(timeout, least_timeout).
  unsigned least_timeout = 0;
  int timeout_factor = 1;
  bool retries_for_ever = false;       // A retry_cnt of 7 has no end, as an rnr_retry of 7 has on every device.
  bool reads_with_no_depth = false;    // A max_rd_atomic of 0 still allows one read.
  bool rdma_has_own_limit = false;     // max_msg_sz limits sends alone.
  bool needs_signalled_sends = false;  // It refuses a request that asks for no completion.
  std::optional<SendRing> send_ring = {};

  /// Null if nothing public is known of that value with that status. With no status, any will do.
  [[nodiscard]] const VendorError* vendor_error(uint32_t value, std::optional<uint32_t> status = std::nullopt) const;
  /// "on efa, vendor_err 0xa (10) means that ...". Empty if the value has no known meaning.
  [[nodiscard]] std::string vendor_error_text(uint32_t value, std::optional<uint32_t> status = std::nullopt) const;
};

std::span<const Provider* const> providers();

/// By the name that its driver gave the device, or else by the ids in struct ibv_device_attr, which the firmware of a
/// card sold under another brand may change. An unknown device gets the behaviour that the specification gives.
const Provider& provider_of(uint64_t vendor_id, uint64_t vendor_part_id, std::string_view device_name = {});

/// "0x81 (129)": most programs print it in hex, and NCCL and libfabric in decimal.
std::string vendor_err_text(uint32_t value);

}  // namespace rdmatrace::glossary
