#include "viewer/read/source.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <mutex>
#include <system_error>

#include "tracer/config/liveness.hpp"
#include "viewer/base/error.hpp"

namespace rdmatrace::read {
namespace {

class FileSource : public Source {
 public:
  explicit FileSource(std::string path) : path_(std::move(path)) {}
  ~FileSource() override {
    const std::lock_guard lock(mutex);
    release();
  }

  void check() {
    const std::lock_guard lock(mutex);
    if (descriptor() < 0) throw InputError(std::generic_category().message(errno));
    if (!S_ISREG(status().st_mode)) throw InputError("not a regular file");
  }

  uint64_t size() override {
    const std::lock_guard lock(mutex);
    return status().st_size;
  }

  size_t read(uint64_t offset, void* into, size_t size) override {
    const std::lock_guard lock(mutex);
    size_t done = 0;
    while (done < size) {
      const ssize_t got =
          pread(descriptor(), static_cast<char*>(into) + done, size - done, static_cast<off_t>(offset + done));
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) break;
      done += got;
    }
    return done;
  }

  bool is_live(const format::FileHeader& header) override {
    const std::lock_guard lock(mutex);
    return config::is_running(header, descriptor());
  }

 private:
  struct stat status() {
    struct stat file {};
    fstat(descriptor(), &file);
    return file;
  }

  int descriptor() {
    if (fd_ >= 0) return fd_;
    slot_ = next_slot++ % holders.size();
    if (holders[slot_] != nullptr) holders[slot_]->release();
    // Not blocking, in case it is a FIFO.
    fd_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd_ >= 0) holders[slot_] = this;
    return fd_;
  }

  void release() {
    if (fd_ < 0) return;
    close(fd_);
    fd_ = -1;
    holders[slot_] = nullptr;
  }

  static inline std::mutex mutex;  // One source may close the descriptor of any other.
  static inline std::array<FileSource*, 128> holders{};
  static inline size_t next_slot = 0;

  std::string path_;
  int fd_ = -1;
  size_t slot_ = 0;
};

class MemorySource : public Source {
 public:
  explicit MemorySource(std::string bytes) : bytes_(std::move(bytes)) {}

  uint64_t size() override { return bytes_.size(); }
  size_t read(uint64_t offset, void* into, size_t size) override {
    return offset < bytes_.size() ? bytes_.copy(static_cast<char*>(into), size, offset) : 0;
  }

 private:
  std::string bytes_;
};

}  // namespace

std::unique_ptr<Source> file_source(const std::string& path) {
  auto source = std::make_unique<FileSource>(path);
  source->check();
  return source;
}

std::unique_ptr<Source> memory_source(std::string bytes) { return std::make_unique<MemorySource>(std::move(bytes)); }

}  // namespace rdmatrace::read
