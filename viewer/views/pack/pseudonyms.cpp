#include "viewer/views/pack/pseudonyms.hpp"

#include <arpa/inet.h>
#include <sys/random.h>

#include <algorithm>
#include <bit>

#include "viewer/base/error.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/rules/engine/phrases.hpp"

namespace rdmatrace::pack {
namespace {

constexpr std::string_view kPublicFolders[] = {"/dev/infiniband",
                                               "/dev/char/",
                                               "/dev/nvidia",
                                               "/dev/kfd",
                                               "/dev/dri/",
                                               "/dev/zero",
                                               "/sys/class/infiniband",
                                               "/sys/class/misc/",
                                               "/etc/libibverbs.d",
                                               "/etc/rdma",
                                               "[heap]",
                                               "[stack]",
                                               "[vdso]",
                                               "[vvar]"};
constexpr std::string_view kPublicLibraries[] = {"libibverbs", "librdmacm", "librdmatrace", "libmlx4",   "libmlx5",
                                                 "libefa",     "librxe",    "libsiw",       "libc",      "libpthread",
                                                 "libucp",     "libucs",    "libuct",       "libuct_ib", "libfabric",
                                                 "libnccl",    "librccl",   "libmpi",       "libcuda"};

std::string_view view(const uint8_t* bytes, size_t size) { return {reinterpret_cast<const char*>(bytes), size}; }

/// Big-endian.
void put(uint8_t* bytes, size_t size, uint64_t number) {
  for (size_t i = size; i-- > 0; number >>= 8) bytes[i] = static_cast<uint8_t>(number);
}

bool is_zero(const uint8_t* bytes, size_t size) {
  return std::all_of(bytes, bytes + size, [](uint8_t byte) { return byte == 0; });
}

uint64_t secret_number() {
  uint64_t secret = 0;
  if (getrandom(&secret, sizeof secret, 0) != sizeof secret) throw InputError("no random numbers to redact with");
  return secret;
}

}  // namespace

Pseudonyms::Pseudonyms() : last_byte_mask_(1 + secret_number() % 255) {}

uint64_t Pseudonyms::address(uint64_t value) {
  if (value >> 36 == 0 || ~value >> 36 == 0) return value;
  // Each tag has a shift of its own. Otherwise a well-known value, such as 0xdeadbeefdeadbeef, would give it away.
  const auto [entry, is_new] = shifts_.try_emplace(value >> 48);
  if (is_new) entry->second = (uint64_t{1} << 44 | secret_number() >> 20) & ~uint64_t{0xffff};
  return value + entry->second;
}

uint64_t Pseudonyms::wr_id(uint64_t value) {
  constexpr uint64_t kSerialBase = 1'000'000'000'000;
  if (rules::is_short_wr_id(value)) return value;
  const auto [entry, is_new] = wr_ids_.try_emplace(value);
  if (is_new) entry->second = kSerialBase + ++wr_ids_given_;
  return entry->second;
}

uint64_t Pseudonyms::key(uint64_t value) {
  const uint64_t stem = value >> 8;
  if (stem == 0) return value;
  const auto [entry, is_new] = key_stems_.try_emplace(stem);
  if (is_new) entry->second = std::bit_floor(stem) + stems_of_width_[std::bit_width(stem)]++;
  return entry->second << 8 | ((value ^ last_byte_mask_) & 0xff);
}

uint64_t Pseudonyms::number_for(const std::string& kind, std::string_view value) {
  auto& known = numbers_[kind];
  return known.try_emplace(std::string(value), known.size() + 1).first->second;
}

std::string Pseudonyms::name(const std::string& kind, std::string_view value) {
  return value.empty() ? "" : kind + std::to_string(number_for(kind, value));
}

void Pseudonyms::ipv4(uint8_t* bytes) {
  if (is_zero(bytes, 4) || bytes[0] == 127 || bytes[0] == 255) return;
  const uint64_t subnet = number_for("ipv4", view(bytes, 3));
  bytes[3] = number_for("ipv4 in " + std::to_string(subnet), view(bytes + 3, 1));
  // 240/8 is reserved, so none of these can be taken for a real address.
  bytes[0] = bytes[0] >> 4 == 0xe ? 239 : 240;
  put(bytes + 1, 2, subnet);
}

read::Gid Pseudonyms::gid(read::Gid value) {
  uint8_t* bytes = value.data();
  if (is_zero(bytes, 15)) return value;
  if (is_zero(bytes, 10) && bytes[10] == 0xff && bytes[11] == 0xff) {
    ipv4(bytes + 12);
    return value;
  }
  if (!is_zero(bytes + 8, 8)) put(bytes + 8, 8, number_for("interface", view(bytes + 8, 8)));
  const bool is_scoped = bytes[0] >= 0xfe;
  if (is_scoped && is_zero(bytes + 2, 6)) return value;
  const uint64_t subnet = number_for("ipv6", view(bytes, 8));
  if (!is_scoped) put(bytes, 4, 0x20010db8);
  is_scoped ? put(bytes + 2, 6, subnet) : put(bytes + 4, 4, subnet);
  return value;
}

std::string Pseudonyms::socket_address(std::string_view bytes) {
  constexpr int kFamilyIb = 27;
  constexpr size_t kIbSize = 48;
  constexpr size_t kAddressAt = offsetof(sockaddr_in6, sin6_addr);  // And in struct sockaddr_ib.
  std::array<uint8_t, sizeof(sockaddr_storage)> raw{};
  const size_t given = bytes.copy(reinterpret_cast<char*>(raw.data()), raw.size());
  const int family = raw[0] | raw[1] << 8;
  size_t used = sizeof(sa_family_t);
  if (family == AF_INET) {
    ipv4(&raw[offsetof(sockaddr_in, sin_addr)]);
    used = offsetof(sockaddr_in, sin_zero);
  } else if (family == AF_INET6 || family == kFamilyIb) {
    read::Gid address{};
    std::copy_n(&raw[kAddressAt], address.size(), address.begin());
    std::copy_n(gid(address).begin(), address.size(), &raw[kAddressAt]);
    used = family == AF_INET6 ? sizeof(sockaddr_in6) : kIbSize;
  }
  std::fill(raw.begin() + used, raw.end(), 0);
  return std::string(view(raw.data(), given));
}

std::string Pseudonyms::node(const std::string& value) {
  read::Gid bytes{};
  if (inet_pton(AF_INET6, value.c_str(), bytes.data()) == 1) return describe::gid_text(gid(bytes));
  if (inet_pton(AF_INET, value.c_str(), bytes.data()) != 1) return name("host", value);
  ipv4(bytes.data());
  std::array<char, INET_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET, bytes.data(), text.data(), text.size());
}

std::string Pseudonyms::path(std::string_view value) {
  for (const std::string_view folder : kPublicFolders) {
    if (value.starts_with(folder) && value.find("..") == std::string_view::npos) return without_guids(value);
  }
  const std::string_view file = base::base_name(value);
  const std::string_view stem = file.substr(0, file.find_first_of(".-"));
  const bool is_public = std::count(std::begin(kPublicLibraries), std::end(kPublicLibraries), stem) != 0;
  if (is_public && file.find(".so") != std::string_view::npos) {
    const size_t version = file.find(".so") + 3;
    return std::string(stem).append(".so").append(
        file.substr(version, file.find_first_not_of(".0123456789", version) - version));
  }
  return name("file", value);
}

std::string Pseudonyms::without_guids(std::string_view value) {
  constexpr size_t kMacDigits = 12;
  std::string text;
  while (!value.empty()) {
    const size_t digits = std::min(value.find_first_not_of("0123456789abcdefABCDEF"), value.size());
    const std::string_view part = value.substr(0, std::max<size_t>(digits, 1));
    text += digits >= kMacDigits ? name("guid", part) : std::string(part);
    value.remove_prefix(part.size());
  }
  return text;
}

}  // namespace rdmatrace::pack
