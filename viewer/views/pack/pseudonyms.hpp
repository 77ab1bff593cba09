// Replacements for the names, addresses and keys of a redacted pack. Equal values stay equal, across all its traces.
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

  /// Moves an address by a secret number of pages, so that every distance and page offset holds. Those below 64 GiB
  /// stay: they are near NULL, offsets in a zero-based MR, or fixed by the linker. So do those that no process has.
  [[nodiscard]] uint64_t address(uint64_t value) const;
  /// Moved like an address if it looks like one, since programs often use a pointer as the wr_id.
  [[nodiscard]] uint64_t wr_id(uint64_t value) const;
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

  uint64_t shift_;
  uint8_t last_byte_mask_;
  std::unordered_map<uint64_t, uint64_t> key_stems_;
  std::array<uint64_t, 64> stems_of_width_{};
  std::map<std::string, std::map<std::string, uint64_t, std::less<>>> numbers_;
};

}  // namespace rdmatrace::pack
