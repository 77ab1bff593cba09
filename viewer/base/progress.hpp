// A line on stderr that shows how far long work has come. It appears only on a terminal, and only after a second.
#pragma once

#include <cstdint>
#include <string>

namespace rdmatrace::base {

class Progress {
 public:
  Progress(std::string activity, uint64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { finish(); }

  /// Cheap enough to call for every event, as long as `done` changes less often.
  void update(uint64_t done) {
    if (enabled_ && done != done_) draw(done);
  }
  /// Erases the line. Later updates print nothing.
  void finish();

 private:
  void draw(uint64_t done);

  std::string activity_;
  uint64_t total_;
  uint64_t done_ = 0;
  int64_t next_draw_ms_;
  bool enabled_;
  bool drawn_ = false;
};

}  // namespace rdmatrace::base
