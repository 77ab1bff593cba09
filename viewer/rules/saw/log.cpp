#include "viewer/rules/saw/log.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <unordered_map>

#include "viewer/base/text.hpp"
#include "viewer/read/archive.hpp"
#include "viewer/rules/saw/saved_forms.hpp"
#include "viewer/rules/saw/words.hpp"

namespace rdmatrace::rules::saw {
namespace {

constexpr uint64_t kLargestLog = uint64_t{1} << 30;
constexpr size_t kMostDifferentLines = 100'000;
constexpr size_t kBlockBytes = 64 << 10;
/// A longer line is looked at in pieces, which overlap so that no message is cut in two.
constexpr size_t kPieceBytes = 16 << 10;
constexpr size_t kOverlapBytes = 1 << 10;
constexpr size_t kBytesShown = 400;

[[noreturn]] void refuse_size() {
  throw InputError(fmt::format("it is larger than the limit of {}; pass its end, as with `tail -c 500M`",
                               base::size_text(kLargestLog)));
}

void refuse_other_formats(std::string_view start, const std::string& path) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") || start.starts_with({"\0\0\xfe\xff", 4}))
    throw InputError("it is UTF-16 or UTF-32 text; convert it to UTF-8 first, as with `iconv -f UTF-16 -t UTF-8`");
  if (start.starts_with(std::string_view(format::kMagic.data(), format::kMagic.size())))
    throw InputError("it is a trace; this option takes the text that the program printed");
  read::refuse_archive(*read::memory_source(std::string(start)), path);
}

/// The part of a long line around `offset`.
std::string shortened(std::string_view text, size_t offset) {
  const size_t start = text.size() <= kBytesShown || offset < kBytesShown / 2 ? 0 : offset - kBytesShown / 4;
  return (start != 0 ? "..." : "") + base::printable(text.substr(start, kBytesShown)) +
         (start + kBytesShown < text.size() ? "..." : "");
}

class Collector {
 public:
  void add(std::string_view block) {
    for (const char byte : block) {
      // A progress bar ends its lines with CR alone. Lines are numbered by LF, as grep and editors do.
      if (byte == '\n' || byte == '\r') {
        take_piece();
        piece_.clear();
        log_.line_count += byte == '\n' ? 1 : 0;
      } else if (byte != '\0') {  // Ranks that share a file on NFS leave runs of NULs in it.
        piece_ += byte;
      }
      if (piece_.size() == kPieceBytes) {
        take_piece();
        piece_.erase(0, kPieceBytes - kOverlapBytes);
      }
    }
  }

  Log finish() && {
    take_piece();
    if (!piece_.empty()) ++log_.line_count;
    return std::move(log_);
  }

 private:
  void take_piece() {
    if (piece_.empty()) return;
    const std::string printed = as_printed(piece_);
    for (size_t at = 0, end = 0; at < printed.size(); at = end + 1) {
      end = std::min(printed.find('\n', at), printed.size());
      take_line(plain_text(std::string_view(printed).substr(at, end - at)));
    }
  }

  void take_line(const std::string& text) {
    if (text.empty()) return;
    Clues clues = clues_in(text);
    if (!clues.tells_of_failure()) return;
    const auto [entry, is_new] = index_by_key_.try_emplace(clues.key(), log_.lines.size());
    if (!is_new) {
      ++log_.lines[entry->second].count;
      return;
    }
    if (log_.lines.size() == kMostDifferentLines) {
      throw InputError(fmt::format("it has more than {} different error messages; pass the part before line {}",
                                   kMostDifferentLines, log_.line_count + 1));
    }
    const size_t offset = clues.offset;
    log_.lines.push_back({shortened(text, offset), std::move(clues), log_.line_count + 1});
  }

  Log log_;
  std::string piece_;
  std::unordered_map<std::string, size_t> index_by_key_;
};

struct Close {
  void operator()(FILE* file) const { static_cast<void>(std::fclose(file)); }
};

}  // namespace

Log read_log(const std::string& path) {
  const std::unique_ptr<FILE, Close> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"));
  FILE* const file = path == "-" ? stdin : opened.get();
  struct stat status {};
  if (file == nullptr || fstat(fileno(file), &status) != 0) throw InputError(std::strerror(errno));
  if (S_ISDIR(status.st_mode)) throw InputError("it is a folder; name one log, or pipe several to `--saw-file -`");
  if (static_cast<uint64_t>(status.st_size) > kLargestLog) refuse_size();

  Collector collector;
  std::string buffer(kBlockBytes, '\0');
  uint64_t total = 0;
  while (const size_t size = std::fread(buffer.data(), 1, buffer.size(), file)) {
    std::string_view block(buffer.data(), size);
    if (total == 0) refuse_other_formats(block, path);
    if (total == 0 && block.starts_with("\xef\xbb\xbf")) block.remove_prefix(3);
    total += size;
    if (total > kLargestLog) refuse_size();
    collector.add(block);
  }
  if (std::ferror(file) != 0) throw InputError(std::strerror(errno));
  return std::move(collector).finish();
}

}  // namespace rdmatrace::rules::saw
