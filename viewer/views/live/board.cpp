#include "viewer/views/live/board.hpp"

#include <unistd.h>

#include <utility>

#include "viewer/base/error.hpp"
#include "viewer/base/text.hpp"
#include "viewer/views/old_traffic.hpp"

namespace rdmatrace::live {
namespace {

using model::Traffic;
using read::Time;

/// A survey waits so many times its own cost for the next: a quick one, a whole one, and either after news.
constexpr Time kQuickRestFactor = 100;
constexpr Time kWholeRestFactor = 200;
constexpr Time kRestFactorWithNews = 25;
constexpr Time kShortestRest = 2 * read::kSecond;
/// About what a whole survey costs, until one has been timed.
constexpr Time kNanosecondsPerByte = 4;
/// A whole survey that costs no more is taken at the start.
constexpr Time kUnnoticedCost = read::kSecond / 4;

Time processor_time() { return std::clock() * (read::kSecond / CLOCKS_PER_SEC); }

/// The cause of a failed completion may lie anywhere before it.
read::TrafficCut skipped_when_quick(const read::Trace& trace) {
  const auto& failed = trace.header().failed_completions;
  const bool has_failed = std::any_of(failed.begin(), failed.end(), [](const auto& each) { return each.count != 0; });
  // Version 1 has no totals of destroyed QPs but in its records.
  return has_failed || trace.header().version == 1 ? read::TrafficCut{} : views::old_traffic(trace);
}

bool agree(const views::Verdict& a, const views::Verdict& b) {
  return std::tie(a.severity, a.rule, a.likely, a.errors, a.warnings) ==
         std::tie(b.severity, b.rule, b.likely, b.errors, b.warnings);
}

stats::Throughput throughput_of(const Traffic& moved, const model::OpcodeMix& mix, Time from, Time until) {
  stats::Throughput throughput;
  throughput.from = from;
  throughput.until = until;
  throughput.add_own(moved, mix);
  throughput.knows_sizes = moved.receives_done == 0 || moved.bytes_received != 0;
  return throughput;
}

/// What one QP posted since the last look, for the sake of its peer.
struct Posted {
  const Connection* by;
  stats::SplitSends sends;
};

void read_row(Row& row, std::vector<Posted>& posted) {
  const Time from = row.trace.read_at();
  row.trace.refresh_counters();
  const Time until = row.trace.read_at();
  const Traffic totals = Traffic::from(row.trace.traffic());
  Traffic unplaced = totals - row.totals;  // In the end, what the QPs that were destroyed meanwhile carried.
  if (unplaced.sends + unplaced.sends_done + unplaced.receives_done != 0) row.last_progress = until;
  row.totals = totals;
  row.throughput = {};
  std::map<read::ObjectId, QpRow> qps;
  for (const auto& [id, counters] : row.trace.totals()) {
    if (format::kind_of(id) != read::ObjectKind::Qp) continue;
    QpRow& qp = qps[id];
    qp.totals = Traffic::from(counters.traffic(id));
    const Traffic moved = qp.totals - row.qps[id].totals;
    const Connection* connection = model::find_in(row.health.connections, id);
    qp.throughput = throughput_of(moved, connection != nullptr ? connection->mix : model::OpcodeMix{}, from, until);
    qp.throughput.is_seen = connection == nullptr || !connection->is_hidden;
    if (connection != nullptr && moved.sends != 0) posted.push_back({connection, {moved, connection->mix}});
    row.throughput += qp.throughput;
    unplaced = unplaced - moved;
  }
  row.throughput += throughput_of(unplaced, {}, from, until);
  row.throughput.is_seen = !row.health.hides_traffic || row.throughput.messages() != 0;
  row.qps = std::move(qps);
}

}  // namespace

std::optional<Time> Row::idle_ns() const {
  const Time last = std::max(last_progress, health.last_progress);
  if (last == 0 || !throughput.is_seen) return std::nullopt;
  return std::max<Time>(trace.read_at() - last, 0);
}

bool Board::Schedule::is_due(Time rest_factor) const {
  const Time rest = has_news ? kRestFactorWithNews * cost_ns : std::max(rest_factor * cost_ns, kShortestRest);
  return (has_news && is_deferred) || std::abs(read::now() - last) >= rest;
}

void Board::Schedule::note_work(Time processor_time_before) {
  *this = {read::now(), processor_time() - processor_time_before, false};
}

Board::Board(const std::vector<std::string>& paths, rules::DiagnoseOptions options, read::Warn warn)
    : warn_(std::move(warn)), finder_(paths, warn_), options_(std::move(options)) {
  add_new_rows();
  // Large traces would hold up the first screen for seconds, so they wait their turn, or for news.
  Time cost_ns = 0;
  for (const Row& row : rows_)
    cost_ns += kNanosecondsPerByte * static_cast<Time>(row.trace.chunks().size() * row.trace.header().chunk_size);
  if (cost_ns > kUnnoticedCost) whole_ = {read::now(), cost_ns, false, true};
}

void Board::update() {
  quick_.has_news = add_new_rows() || quick_.has_news;
  if (quick_.is_due(kQuickRestFactor)) {
    take_quick_survey();
    if (whole_.is_due(kWholeRestFactor)) take_whole_survey();
  }
  quick_.has_news = read_counters() || quick_.has_news;
}

void Board::update_fully() {
  add_new_rows();
  Survey all = survey(open_traces(), options_);
  for (Row& row : rows_) row.health = std::move(all[row.trace.name()]);
  read_counters();
}

bool Board::add_new_rows() {
  const size_t before = rows_.size();
  for (const std::string& path : finder_.new_traces()) {
    try {
      Row& row = rows_.emplace_back(path);
      row.totals = Traffic::from(row.trace.traffic());
      for (const auto& [id, counters] : row.trace.totals()) row.qps[id].totals = Traffic::from(counters.traffic(id));
      if (row.trace.is_cut_short()) warn_(base::printable(path) + ": cut short; reading up to the cut");
    } catch (const InputError& error) {
      warn_(skipped_text(path, error));
    }
  }
  return rows_.size() != before;
}

read::TraceSet Board::open_traces() const {
  std::vector<const read::Trace*> running;
  std::vector<std::string> paths;
  for (const Row& row : rows_) {
    running.push_back(&row.trace);
    paths.push_back(row.trace.name());
  }
  read::TraceSet set([](const std::string&) {});
  set.open_readable(paths);
  add_neighbours(set, running);
  return set;
}

void Board::take_quick_survey() {
  const Time began = processor_time();
  read::TraceSet set = open_traces();
  set.skip_traffic(skipped_when_quick);
  Survey all = survey(set, options_);
  for (Row& row : rows_) {
    row.health = std::move(all[row.trace.name()]);
    if (!agree(std::exchange(row.quick_verdict, row.health.verdict), row.health.verdict)) {
      row.correction.reset();
      whole_.has_news = true;
    }
    if (!row.correction) continue;
    row.health.verdict = row.correction->verdict;
    row.health.is_culprit = row.correction->is_culprit;
  }
  quick_.note_work(began);
}

void Board::take_whole_survey() {
  const Time began = processor_time();
  Survey all = survey(open_traces(), options_);
  for (Row& row : rows_) {
    row.health = std::move(all[row.trace.name()]);
    row.correction.reset();
    if (!agree(row.health.verdict, row.quick_verdict)) row.correction = {row.health.verdict, row.health.is_culprit};
  }
  whole_.note_work(began);
}

/// Returns whether a process has ended, or has had its first failed completion.
bool Board::read_counters() {
  bool has_news = false;
  std::vector<Posted> posted;
  std::map<std::string_view, Row*> running;
  for (Row& row : rows_) {
    const bool had_errors = row.totals.errors != 0;
    try {
      read_row(row, posted);
    } catch (const InputError& error) {
      // A trace that is reached through /proc goes with its process.
      if (access(row.trace.name().c_str(), F_OK) == 0) warn_(skipped_text(row.trace.name(), error));
      continue;
    }
    has_news = has_news || (!had_errors && row.totals.errors != 0);
    if (row.trace.is_running()) running[row.trace.name()] = &row;
  }
  for (const auto& [by, sends] : posted) {
    const auto target = running.find(by->peer_trace);
    if (target == running.end() || sends.writes.bytes + sends.reads.bytes == 0) continue;
    Row& row = *target->second;
    row.throughput.add_peers(sends);
    row.last_progress = row.trace.read_at();
    if (QpRow* qp = model::find_in(row.qps, by->peer_qp)) qp->throughput.add_peers(sends);
  }
  return rows_.remove_if([&](const Row& row) { return !running.contains(row.trace.name()); }) != 0 || has_news;
}

}  // namespace rdmatrace::live
