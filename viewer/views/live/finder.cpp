#include "viewer/views/live/finder.hpp"

#include <fstream>
#include <utility>

#include "viewer/base/error.hpp"
#include "viewer/base/text.hpp"
#include "viewer/read/open.hpp"

namespace rdmatrace::live {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kMaxFolderDepth = 3;
/// A process's mappings are slow to list, so they are listed ever more rarely as it gets older.
constexpr read::Time kLongestRevisit = 60 * read::kSecond;

}  // namespace

Finder::Finder(const std::vector<std::string>& paths) : is_whole_machine_(paths.empty()) {
  if (is_whole_machine_) paths_.emplace_back(read::default_folder());
  for (const std::string& path : paths) {
    std::error_code error;
    paths_.push_back(fs::canonical(path, error));
    if (error) throw InputError(base::printable(path) + ": " + error.message());
  }
}

std::vector<std::string> Finder::new_traces() {
  for (const fs::path& path : paths_) look_in(path, 0);
  if (is_whole_machine_) look_at_processes();
  return std::exchange(found_, {});
}

void Finder::look_in(const fs::path& path, unsigned depth) {
  if (path.native().ends_with(format::kSuffix)) consider(path);
  if (depth > kMaxFolderDepth || settled_.contains(path)) return;
  std::error_code error;
  for (fs::directory_iterator at(path, error), end; at != end; at.increment(error)) look_in(at->path(), depth + 1);
}

void Finder::look_at_processes() {
  const read::Time now = read::now();
  std::map<std::string, Visit> visits;
  std::error_code error;
  for (fs::directory_iterator at("/proc", error), end; at != end; at.increment(error)) {
    const std::string pid = at->path().filename();
    if (pid.find_first_not_of("0123456789") != std::string::npos) continue;
    Visit& visit = visits[pid] = visits_.try_emplace(pid, Visit{now, now}).first->second;
    if (visit.next > now) continue;
    visit.next = now + std::min(now - visit.first, kLongestRevisit);
    std::ifstream maps(at->path() / "maps");
    for (std::string line; std::getline(maps, line);) {
      const size_t slash = line.find('/');
      if (slash != std::string::npos && line.ends_with(format::kSuffix)) consider(line.substr(slash));
    }
  }
  visits_ = std::move(visits);
}

void Finder::consider(const fs::path& file) {
  if (settled_.contains(file)) return;
  try {
    const std::unique_ptr<read::Source> source = read::file_source(file);
    format::FileHeader header{};
    source->read(0, &header, sizeof header);
    if (header.magic != format::kMagic) return;  // It may be being set up.
    std::error_code error;
    const std::string real = fs::canonical(file, error);
    if (settled_.insert(real).second && source->is_live(header)) found_.push_back(real);
    settled_.insert(file);
  } catch (const InputError&) {
    return;  // Another user's, or removed just now.
  }
}

}  // namespace rdmatrace::live
