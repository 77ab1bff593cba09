// Replacements for the names, addresses and keys of a redacted pack. Equal values stay equal across its traces.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>

#include "viewer/read/value.hpp"

namespace rdmatrace::pack {

class Pseudonyms {
 public:
  Pseudonyms();

  /// Moves an address by a secret number of pages, so that every distance and page offset holds. Those within 64 GiB
  /// of 0 stay: they are near NULL or MAP_FAILED, offsets in a zero-based MR, or fixed by the linker.
  uint64_t address(uint64_t value);
  /// For a number that the program chooses freely, such as a wr_id. It may hold a pointer, tagged or shifted in any
  /// way, so all but small ones get a serial number, which tells nothing of the value or of how addresses were moved.
  uint64_t wr_id(uint64_t value);
  /// Call it between traces. A wr_id means nothing outside its process, and a long run has millions.
  void forget_wr_ids() { wr_ids_ = {}; }
  /// Keeps the number of bits, and which keys share all but their last byte. Values below 256 stay.
  uint64_t key(uint64_t value);

  /// These two keep the kind of address and which addresses share a subnet. Wildcard and loopback stay.
  read::Gid gid(read::Gid value);
  std::string socket_address(std::string_view bytes);

  /// `kind` and a number, as in "host3".
  std::string name(const std::string& kind, std::string_view value);
  /// A host's name or address, as text.
  std::string node(const std::string& value);
  /// The nodes of RDMA and GPU devices stay, and so do the bare names of the common communication libraries.
  std::string path(std::string_view value);
  /// Text that stays, but for any GUID or MAC address in it.
  std::string without_guids(std::string_view value);

 private:
  uint64_t number_for(const std::string& kind, std::string_view value);
  void ipv4(uint8_t* bytes);

  std::unordered_map<uint64_t, uint64_t> shifts_;  // By the top 16 bits of an address.
  std::unordered_map<uint64_t, uint64_t> wr_ids_;
  uint64_t wr_ids_given_ = 0;
  uint8_t last_byte_mask_;
  std::unordered_map<uint64_t, uint64_t> key_stems_;
  std::array<uint64_t, 64> stems_of_width_{};
  std::map<std::string, std::map<std::string, uint64_t, std::less<>>> numbers_;
};

}  // namespace rdmatrace::pack
