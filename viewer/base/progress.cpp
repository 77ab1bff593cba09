#include "viewer/base/progress.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>

namespace rdmatrace::base {
namespace {

int64_t now_ms() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

Progress::Progress(std::string activity, uint64_t total)
    : activity_(std::move(activity)),
      total_(total),
      next_draw_ms_(now_ms() + 1000),
      enabled_(total != 0 && isatty(STDERR_FILENO) != 0) {}

void Progress::draw(uint64_t done) {
  done_ = done;
  const int64_t now = now_ms();
  if (now < next_draw_ms_) return;
  next_draw_ms_ = now + 100;
  drawn_ = true;
  const double share = std::min(1.0, static_cast<double>(done) / static_cast<double>(total_));
  std::fprintf(stderr, "\rrdmatrace: %s: %3.0f%%", activity_.c_str(), 100 * share);
}

void Progress::finish() {
  if (drawn_) std::fputs("\r\033[K", stderr);
  enabled_ = drawn_ = false;
}

}  // namespace rdmatrace::base
