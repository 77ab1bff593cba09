#include "viewer/views/live/board.hpp"

#include "viewer/base/error.hpp"

namespace rdmatrace::live {
namespace {

using model::Traffic;
using read::Time;

/// A survey waits so many times its own cost for the next: without news, and with.
constexpr Time kRestFactor = 100;
constexpr Time kRestFactorWithNews = 25;
constexpr Time kShortestRest = 2 * read::kSecond;
/// A rank that has ended is read too, if it began at most this long before the oldest that still runs.
constexpr Time kSlowestLaunch = 600 * read::kSecond;

Time processor_time() { return std::clock() * (read::kSecond / CLOCKS_PER_SEC); }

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

Board::Board(const std::vector<std::string>& paths, rules::DiagnoseOptions options)
    : finder_(paths), options_(std::move(options)) {
  add_new_rows();
}

void Board::update() {
  has_news_ = add_new_rows() || has_news_;
  const Time rest =
      has_news_ ? kRestFactorWithNews * survey_cost_ns_ : std::max(kRestFactor * survey_cost_ns_, kShortestRest);
  if (std::abs(read::now() - surveyed_at_) >= rest) take_survey();
  has_news_ = read_counters() || has_news_;
}

bool Board::add_new_rows() {
  const size_t before = rows_.size();
  for (const std::string& path : finder_.new_traces()) {
    try {
      Row& row = rows_.emplace_back(path);
      row.totals = Traffic::from(row.trace.traffic());
      for (const auto& [id, counters] : row.trace.totals()) row.qps[id].totals = Traffic::from(counters.traffic(id));
    } catch (const InputError&) {
      continue;  // It was removed just now, or is of a newer format.
    }
  }
  return rows_.size() != before;
}

void Board::take_survey() {
  const Time began = processor_time();
  std::set<std::string> folders;
  Time oldest = read::kEndOfTime;
  for (const Row& row : rows_) {
    folders.insert(std::filesystem::path(row.trace.name()).parent_path());
    oldest = std::min(oldest, row.trace.header().first.realtime_ns);
  }
  read::TraceSet set([](const std::string&) {});
  for (const std::string& folder : folders) set.add_new(folder, oldest - kSlowestLaunch);
  Survey all = survey(set, options_);
  for (Row& row : rows_) row.health = std::move(all[row.trace.name()]);
  surveyed_at_ = read::now();
  survey_cost_ns_ = processor_time() - began;
  has_news_ = false;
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
    } catch (const InputError&) {
      continue;  // Its trace was truncated, so it is no longer traced.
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
