// A card or a path that is slow, or loses packets. viewer/stats/link_faults.hpp has the measure.
#include "viewer/rules/pace/phases.hpp"
#include "viewer/stats/link_faults.hpp"

namespace rdmatrace::rules {
namespace {

using stats::LinkCell;
using stats::LinkFault;
using stats::LinkMatrix;

constexpr size_t kCellsShown = 3;
constexpr size_t kCountersShown = 4;

PortId id_of(const stats::Card& card) { return {card.host, card.device, card.port}; }

std::string card_text(const stats::Card& card) { return port_text(*card.processes.front(), card.context, card.port); }

std::string rate_text(stats::PortRate rate) {
  return fmt::format("{} Gb/s on {}", rate.megabits / 1000.0, count_text(rate.lanes, "lane"));
}

std::string cell_text(const Context& context, const LinkMatrix& matrix, const LinkCell& cell) {
  const stats::Timing usual = cell.usual.value_or(stats::Timing{});
  // Busy hosts make all medians long, and then only the quickest show the link.
  const std::string quickest = cell.is_slow && cell.slowness() < kClearlySlowLink
                                   ? fmt::format("; the quickest tenth {}, against {}",
                                                 duration_text(cell.took.quick_ns), duration_text(usual.quick_ns))
                                   : "";
  return fmt::format("from {} to {}, {} from {} to {} took {} {}, and most like them elsewhere {}{} ({})",
                     context.when(cell.since), context.when(cell.until), stats::kind_text(cell.kind),
                     card_text(matrix.cards[cell.from]), card_text(matrix.cards[cell.to]),
                     duration_text(cell.typical(cell.took)), cell.is_slow ? "each" : "on average",
                     duration_text(cell.typical(usual)), quickest, count_text(cell.slow_samples, "sample"));
}

std::string counter_text(const stats::CounterRise& counter) {
  return base::printable(fmt::format(
      "on {} of {}, {} {}", counter.device, counter.host, counter.name,
      counter.is_full ? "is stuck at its maximum"
                      : fmt::format("rose by {}, and on most ports by {}", counter.rise, counter.usual.value_or(0))));
}

/// From the first of its slow cells and lost packets to the last. It is over once all of those are.
void date_fault(const Context& context, const LinkMatrix& matrix, const LinkFault& fault, Finding& finding) {
  const Process& process = *finding.process;
  Time since = process.last_progress;
  Time until = 0;
  bool is_over = true;
  const auto add = [&](const Process& witness, Time from, Time to, bool has_ended) {
    const Time ahead = context.job.common_time(witness, from) - context.job.common_time(process, from);
    since = std::min(since, from + ahead);
    until = std::max(until, to + ahead);
    is_over = is_over && has_ended && has_passed(witness, from, to);
  };
  // A few cells may be slow again because of the cards at their other ends.
  const bool is_mended = 2 * std::ranges::count_if(fault.cells, &LinkCell::has_recovered) > std::ssize(fault.cells);
  for (const LinkCell* cell : fault.cells) {
    if (cell->has_recovered || !is_mended) add(*cell->sender, cell->since, cell->until, cell->has_recovered);
  }
  if (fault.loses_packets) {
    const stats::Card& card = matrix.cards[fault.card];
    const auto losses = std::ranges::find_if(fault.counters, [&](const stats::CounterRise& each) {
      return each.host == card.host && each.when && stats::loss_sign(each.name) != stats::LossSign::None;
    });
    const auto [from, to] =
        losses != fault.counters.end() ? *losses->when : std::pair(process.history.first(), process.last_progress);
    // The longer the run, the further apart its samples are.
    add(process, std::max(from, process.history.first()), std::min(to, process.last_progress),
        process.last_progress - to > (process.last_progress - process.history.first()) / 8);
  }
  finding.noticed = since;
  finding.repeated = until;
  if (!is_over) return;
  finding.over_since = until;
  finding.over_because = "its traffic was sound again";
}

Finding slow_link(const Context& context, const LinkMatrix& matrix, const LinkFault& fault) {
  const stats::Card& card = matrix.cards[fault.card];
  const Process& process = *card.processes.front();
  const char* trouble = fault.loses_packets ? "loses packets" : "is slow";
  Finding finding = {.rule = Rule::SlowLink, .process = &process, .subject = id_of(card), .culprits = Processes{}};
  finding.links = {{id_of(card)}};
  if (fault.from) {
    const stats::Card& from = matrix.cards[*fault.from];
    finding.reason = fmt::format("the path from {} to {} {}", card_text(from), card_text(card), trouble);
    finding.fix = "check the cable and the switch port at both ends, and the switches between them";
    finding.subject = PathId(std::minmax(id_of(from), id_of(card)));
    finding.links.front().from = id_of(from);
  } else {
    finding.reason = fmt::format("the link of {} {}", card_text(card), trouble);
    finding.fix = "check that port's cable, its transceiver and its switch port; the ranks' code is not at fault";
  }
  std::vector<std::string>& lines = finding.evidence;
  for (const LinkCell* cell : std::span(fault.cells).first(std::min(fault.cells.size(), kCellsShown)))
    lines.push_back(cell_text(context, matrix, *cell));
  if (matrix.has_low_rate(fault.card))
    lines.push_back(
        fmt::format("it runs at {}, and most ports at {}", rate_text(card.rate), rate_text(matrix.usual_rate)));
  for (const auto& counter : std::span(fault.counters).first(std::min(fault.counters.size(), kCountersShown)))
    lines.push_back(counter_text(counter));
  finding.cause = fault.from ? "of the traffic that could be compared, only that between these two suffers"
                             : fmt::format("its traffic with {} suffers, and theirs with the rest does not",
                                           count_text(fault.others.size(), "other card"));
  for (const size_t other : fault.others)
    finding.affected.insert(finding.affected.end(), matrix.cards[other].processes.begin(),
                            matrix.cards[other].processes.end());

  date_fault(context, matrix, fault, finding);
  bool is_clear = false;
  if (!fault.cells.empty()) {
    const LinkCell& worst = *fault.cells.front();
    finding.at.time = worst.since;
    if (!worst.sender->knows(kTraffic, worst.since)) lines.emplace_back(kRestsOnSamples);
    finding.values = {{"took_ns", worst.typical(worst.took)},
                      {"usual_ns", worst.typical(worst.usual.value_or(stats::Timing{}))}};
    // What seems to be a path may be a card whose other cells have too few samples.
    is_clear =
        fault.loses_packets || matrix.has_low_rate(fault.card) || (!fault.from && worst.slowness() >= kClearlySlowLink);
  }
  finding.likely = !is_clear || (!fault.from && 2 * fault.others.size() < card.peers.size());
  return finding;
}

}  // namespace

void find_slow_links(const Context& context, Findings& findings) {
  if (!context.compares_pace) return;
  const LinkMatrix matrix = stats::link_matrix(context.job, context.latencies);
  const auto lasted = [&](const LinkCell& cell) {
    const stats::Slice run =
        stats::between(context.pauses.slices(*cell.sender), context.job.since(), context.job.until());
    const Time slow = cell.until - cell.since;
    // Where few requests are timed, the slow time reaches well beyond the first and the last of them.
    return is_a_phase(*cell.sender, slow + 2 * (slow / cell.slow_samples), run.length(), run.until - cell.until < slow,
                      5);
  };
  for (const LinkFault& fault : stats::link_faults(context.job, matrix, context.latencies, context.pauses, lasted)) {
    const stats::Card& card = matrix.cards[fault.card];
    // A link that failed outright has an error of its own, and its counters have risen too. A hang has no known cause.
    const auto explains_it = [&](const Finding& other) {
      return other.is_error() && other.rule != Rule::Hang && other.process->group == card.processes.back()->group &&
             (fault.cells.empty() || other.subject == Subject(id_of(card)));
    };
    if (std::ranges::none_of(findings, explains_it)) findings.push_back(slow_link(context, matrix, fault));
  }
}

}  // namespace rdmatrace::rules
