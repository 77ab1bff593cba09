#include "viewer/views/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "viewer/base/error.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/read/source.hpp"

namespace rdmatrace::views {
namespace {

std::array<std::atomic<const char*>, 8> unfinished;

void remove_unfinished(int signal) {
  for (const auto& slot : unfinished) {
    if (const char* path = slot.load()) unlink(path);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void replace_unfinished(const char* before, const char* after) {
  const auto slot = std::find(unfinished.begin(), unfinished.end(), before);
  if (slot != unfinished.end()) *slot = after;
}

void watch_signals() {
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    if (std::signal(signal, remove_unfinished) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  // Both then fail the write, which is reported.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
}

void refuse_to_overwrite(const std::string& path, const struct stat& target, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    struct stat file {};
    if (stat(input.c_str(), &file) == 0 && file.st_dev == target.st_dev && file.st_ino == target.st_ino) {
      throw InputError(base::printable(path) + " is an input, and will not be overwritten");
    }
  }
  // As in `pack -o *.rdmatrace`, where the output's name was forgotten.
  std::array<char, 8> magic{};
  if (access(path.c_str(), R_OK) == 0) read::file_source(path)->read(0, magic.data(), magic.size());
  if (magic == format::kMagic) throw InputError(base::printable(path) + " is a trace, and will not be overwritten");
}

}  // namespace

OutputFile::OutputFile(const std::string& path, const std::vector<std::string>& inputs, mode_t mode)
    : base::Output(STDOUT_FILENO, path == "-" ? "the output" : path), path_(path) {
  watch_signals();
  if (path == "-") return;
  if (struct stat target{}; stat(path.c_str(), &target) == 0) {
    if (!S_ISREG(target.st_mode)) {
      fd_ = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
      if (fd_ < 0) fail(errno);
      return;
    }
    refuse_to_overwrite(path, target, inputs);
    // A link, such as /dev/stdout, stays a link.
    const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), free);
    if (real) path_ = real.get();
  }
  temporary_ = path_.substr(0, path_.rfind('/') + 1) + ".rdmatrace-XXXXXX";
  fd_ = mkostemp(temporary_.data(), O_CLOEXEC);
  if (fd_ < 0) fail(errno);
  replace_unfinished(nullptr, temporary_.c_str());
  const mode_t mask = umask(0);
  umask(mask);
  fchmod(fd_, kPrivate | (mode & ~mask));
}

OutputFile::~OutputFile() {
  if (fd_ >= 0 && path_ != "-") close(fd_);
  if (temporary_.empty()) return;
  unlink(temporary_.c_str());
  replace_unfinished(temporary_.c_str(), nullptr);
}

void OutputFile::commit() {
  flush();
  if (temporary_.empty()) return;
  // A network file system may report a full disk only now.
  const int closed = close(fd_);
  fd_ = -1;
  if (closed != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) fail(errno);
  replace_unfinished(temporary_.c_str(), nullptr);
  temporary_.clear();
}

}  // namespace rdmatrace::views
