#include "viewer/read/archive.hpp"

#include <fmt/core.h>

namespace rdmatrace::read {
namespace {

using namespace std::string_view_literals;

struct ArchiveFormat {
  size_t magic_offset;
  std::string_view magic;
  std::string_view description;
  std::string_view command;
};

constexpr ArchiveFormat kFormats[] = {
    {257, "ustar", "a tar archive", "tar -xf"},
    {0, "\x1f\x8b", "compressed with gzip", "gunzip"},
    {0, "\x28\xb5\x2f\xfd", "compressed with zstd", "unzstd"},
    {0, "\xfd\x37zXZ\0"sv, "compressed with xz", "unxz"},
    {0, "BZh", "compressed with bzip2", "bunzip2"},
    {0, "PK\3\4", "a zip archive", "unzip"},
};

bool has_name_of_tar(std::string_view path) {
  const std::string_view stem = path.substr(0, path.rfind('.'));
  const std::string_view suffix = path.substr(stem.size());
  return stem.ends_with(".tar") || suffix == ".tgz" || suffix == ".txz" || suffix == ".tzst" || suffix == ".tbz2";
}

}  // namespace

void refuse_archive(Source& file, std::string_view path) {
  std::string start(512, '\0');
  file.read(0, start.data(), start.size());
  if (start.starts_with(std::string_view(format::kMagic.data(), format::kMagic.size()))) return;
  for (const ArchiveFormat& archive : kFormats) {
    if (start.compare(archive.magic_offset, archive.magic.size(), archive.magic) != 0) continue;
    const bool is_tar = has_name_of_tar(path) && archive.command != "unzip";
    throw ArchiveError(
        fmt::format("it is {}; unpack it first, with `{}`", archive.description, is_tar ? "tar -xf" : archive.command));
  }
}

}  // namespace rdmatrace::read
