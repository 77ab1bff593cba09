#include "viewer/commands/launch/port_sampler.hpp"

#include <fmt/core.h>

#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <thread>

#include "tracer/api/counters.hpp"
#include "tracer/format/text_chunk.hpp"

namespace rdmatrace::commands {

struct PortSample {
  read::Time time = 0;
  std::map<std::string, uint64_t> values;  // By "DEVICE PORT NAME".
};

namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kFirstPeriod{10};
constexpr std::chrono::seconds kLongestLastSample{2};
/// Beyond this every other sample is dropped, and the period doubles.
constexpr size_t kMostSamples = 64;

/// libibverbs honours the same variable.
fs::path devices_folder() {
  const char* sysfs = std::getenv("SYSFS_PATH");
  return fs::path(sysfs != nullptr ? sysfs : "/sys") / "class/infiniband";
}

/// Empty if the folder cannot be read.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; at != end; at.increment(error)) entries.push_back(at->path());
  return entries;
}

void read_port(const fs::path& device, const fs::path& port, PortSample& sample) {
  for (const char* folder : {"counters", "hw_counters"}) {
    for (const fs::path& file : entries_of(port / folder)) {
      const std::string name = file.filename();
      uint64_t value = 0;
      if (api::counter_kind(name) != api::CounterKind::Traffic && std::ifstream(file) >> value)
        sample.values[fmt::format("{} {} {}", device.filename().string(), port.filename().string(), name)] = value;
    }
  }
}

PortSample take_sample(const fs::path& devices) {
  PortSample sample = {read::now(), {}};
  for (const fs::path& device : entries_of(devices)) {
    for (const fs::path& port : entries_of(device / "ports")) read_port(device, port, sample);
  }
  return sample;
}

/// Keeps the first and the last.
void drop_every_other(std::vector<PortSample>& samples) {
  for (size_t at = 1; at + 1 < samples.size(); ++at) samples.erase(samples.begin() + static_cast<ptrdiff_t>(at));
}

/// A line "FROM UNTIL DEVICE PORT NAME RISE" for each counter that rose between two neighbours.
std::string rises_text(const std::vector<PortSample>& samples) {
  std::string text;
  for (size_t at = 1; at < samples.size(); ++at) {
    const PortSample& before = samples[at - 1];
    for (const auto& [counter, value] : samples[at].values) {
      const auto earlier = before.values.find(counter);
      if (earlier != before.values.end() && value > earlier->second)
        text += fmt::format("{} {} {} {}\n", before.time, samples[at].time, counter, value - earlier->second);
    }
  }
  return text;
}

}  // namespace

struct PortSampler::State {
  void sample_until_asked_to_stop(const fs::path& devices) {
    std::chrono::seconds period = kFirstPeriod;
    for (bool is_last = false;;) {
      PortSample sample = take_sample(devices);
      std::unique_lock lock(mutex);
      samples.push_back(std::move(sample));
      if (samples.size() > kMostSamples) {
        drop_every_other(samples);
        period *= 2;
      }
      if (is_last) break;
      is_last = changed.wait_for(lock, period, [this] { return should_stop; });
    }
    const std::scoped_lock lock(mutex);
    is_sampling = false;
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::vector<PortSample> samples;
  bool should_stop = false;
  bool is_sampling = true;
};

PortSampler::PortSampler() : state_(std::make_shared<State>()) {
  try {
    std::thread(&State::sample_until_asked_to_stop, state_, devices_folder()).detach();
  } catch (const std::system_error&) {
    state_->is_sampling = false;  // The user is at the limit of threads, and the command matters more.
  }
}

void PortSampler::finish() {
  std::unique_lock lock(state_->mutex);
  state_->should_stop = true;
  state_->changed.notify_all();
  state_->changed.wait_for(lock, kLongestLastSample, [this] { return !state_->is_sampling; });
}

std::string PortSampler::chunk_for(const read::Trace& trace) const {
  const std::scoped_lock lock(state_->mutex);
  const std::vector<PortSample>& all = state_->samples;
  const read::Time end = trace.ending().time.value_or(read::kEndOfTime);
  std::vector<PortSample> samples;
  for (size_t at = 0; at < all.size(); ++at) {
    const bool is_early = at + 1 < all.size() && all[at + 1].time < trace.start();
    const bool is_late = at != 0 && all[at - 1].time > end;
    if (!is_early && !is_late) samples.push_back(all[at]);
  }
  const size_t room = trace.header().chunk_size - sizeof(format::ChunkHeader);
  std::string text = rises_text(samples);
  for (; text.size() > room && samples.size() > 2; text = rises_text(samples)) drop_every_other(samples);
  text.resize(text.rfind('\n', room - 1) + 1);
  return text.empty() ? "" : format::text_chunk(trace.header(), format::ChunkKind::PortCounters, text);
}

}  // namespace rdmatrace::commands
