#include "tracer/record/runtime/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/sink.h>
#include <syslog.h>
#include <unistd.h>

#include <chrono>

#include "tracer/record/runtime/clock.hpp"
#include "tracer/record/runtime/environment.hpp"
#include "tracer/record/runtime/output.hpp"
#include "tracer/record/runtime/per_process.hpp"

namespace rdmatrace::record {
namespace {

RDMATRACE_PER_PROCESS RateLimit<20, kSecondNs / 5> lines;
RDMATRACE_PER_PROCESS std::atomic<uint64_t> skipped = 0;

/// In UTC, by arithmetic: libc's calendar functions would load the program's time zone before it has chosen one.
std::string timestamp(spdlog::log_clock::time_point time) {
  const auto midnight = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(midnight);
  const std::chrono::hh_mm_ss clock(std::chrono::floor<std::chrono::microseconds>(time - midnight));
  return fmt::format("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()), clock.hours().count(),
                     clock.minutes().count(), clock.seconds().count(), clock.subseconds().count());
}

/// spdlog's own sinks would keep a descriptor, or share stdio and syslog(3) with the program.
/// Its base_sink would bring the pattern formatter, and with it C++ locales for every process to set up.
class GuestSink : public spdlog::sinks::sink {
 public:
  void log(const spdlog::details::log_msg& message) override {
    const std::string& where = environment().settings.log;
    const std::string_view text(message.payload.data(), message.payload.size());
    if (where == "syslog")
      return send_to_syslog(fmt::format("<{}>rdmatrace[{}]: {}", LOG_USER | LOG_ERR, getpid(), text));
    const std::string line = fmt::format("rdmatrace: {} pid {}: {}\n", timestamp(message.time), getpid(), text);
    if (where == "stderr") return write_to_stream(STDERR_FILENO, line);
    if (where == "stdout") return write_to_stream(STDOUT_FILENO, line);
    append_to_file(where, line);
  }
  void flush() override {}
  void set_pattern(const std::string& /*pattern*/) override {}
  void set_formatter(std::unique_ptr<spdlog::formatter> /*formatter*/) override {}
};

}  // namespace

bool is_logging() { return !environment().settings.log.empty(); }

void log_failure(const std::string& message, uint64_t unlogged) {
  if (!lines.allow()) {
    skipped.fetch_add(unlogged + 1, std::memory_order_relaxed);
    return;
  }
  unlogged += skipped.exchange(0, std::memory_order_relaxed);
  // A logger per line shares nothing between threads, or with a forked child.
  spdlog::logger logger("rdmatrace", std::make_shared<GuestSink>());
  if (unlogged == 0) return logger.error("{}", message);
  logger.error("{} ({} earlier failures were not logged)", message, unlogged);
}

}  // namespace rdmatrace::record
