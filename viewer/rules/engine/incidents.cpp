// Each finding as an incident: when it began and last happened, which connections it hit, and whether it is over.
#include "viewer/rules/engine/context.hpp"

namespace rdmatrace::rules {
namespace {

using model::Connection;

constexpr size_t kPeersNamed = 5;

std::string peers_text(const std::vector<const Connection*>& connections) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Connection* each : connections) {
    if (seen.insert(each->peer.text()).second && names.size() < kPeersNamed) names.push_back(each->peer.text());
  }
  if (seen.size() > names.size()) names.push_back(fmt::format("{} more", seen.size() - names.size()));
  return list_text(names);
}

void add_peers(Finding& finding) {
  for (const bool are_clients : {true, false}) {
    std::vector<const Connection*> some;
    // Elsewhere a traced peer has been named as a process, and a client's server is known to it.
    std::ranges::copy_if(finding.connections, std::back_inserter(some), [&](const Connection* each) {
      return each->is_incoming == are_clients && (are_clients || each->peer_process == nullptr) &&
             !each->peer.address.empty();
    });
    if (some.empty() || (some.size() == 1 && (finding.rule == Rule::PeerLeft || some.front()->id == 0))) continue;
    finding.evidence.push_back(fmt::format(
        "this concerns {} {} {}", some.size() == 1 ? "the connection" : count_text(some.size(), "connection") + ",",
        are_clients ? "from" : "to", peers_text(some)));
  }
}

}  // namespace

bool concerns(const model::Job& job, const model::PeerName& peer, const Finding& finding) {
  const auto is_its = [&](const auto* each) { return each != nullptr && peer.matches(*each); };
  const auto is_at_a_link = [&](const Process& each) {
    const auto is_on_its_host = [&](const Link& link) {
      return std::get<0>(link.port) == each.info().host ||
             std::get<0>(link.from.value_or(link.port)) == each.info().host;
    };
    return each.rank() && peer.matches(each) && std::ranges::any_of(finding.links, is_on_its_host);
  };
  // An idle connection on a port that is down has no symptom of its own.
  const auto was_cut_off = [&](const Connection& each) {
    const PortId port = {finding.process->info().host, device_text(*finding.process, each.context), each.port};
    return each.was_open_between(finding.noticed, finding.last_noticed()) &&
           std::ranges::count(finding.links, Link{port}) != 0 && peer.matches(each);
  };
  const auto is_at_either_end = [&](const Connection* each) {
    return peer.matches(*each) || peer.matches(each->local);
  };
  return std::ranges::any_of(finding.connections, is_at_either_end) || is_its(finding.qp) ||
         std::ranges::any_of(finding.consequences, is_its, &Consequence::qp) || is_its(finding.process) ||
         std::ranges::any_of(finding.culprits.value_or(Processes{}), is_its) ||
         std::ranges::any_of(finding.affected, is_its) ||
         (!finding.links.empty() && std::ranges::any_of(job.processes(), is_at_a_link)) ||
         (!finding.links.empty() && std::ranges::any_of(finding.process->connections, was_cut_off)) ||
         finding.rule == Rule::NotSeen || finding.rule == Rule::EarlierFault;
}

void date_symptoms(const Context& context, Findings& findings) {
  for (Finding& finding : findings) {
    const Process& process = *finding.process;
    if (finding.qp != nullptr && finding.qp->connection != nullptr && finding.connections.empty())
      finding.connections = {finding.qp->connection};
    // Only a failure that the program was told of, or closed its QP for, is an event. A wait or a habit is a state.
    const bool was_dealt_with = finding.has(kIsEnding) && finding.qp != nullptr && finding.qp->life.ended;
    finding.lasts = finding.lasts || finding.is_wait || (finding.seen_values.empty() && !was_dealt_with);
    const bool is_problem = finding.severity != Severity::Note;
    if (is_problem || finding.has(kLeavesOpen)) see_whether_over(context, finding);
    if (finding.has(kIsCrash) || finding.rule == Rule::EndedBadly) {
      for (const Connection& each : process.connections) {
        if (each.opened && each.id != 0 && each.end == Connection::End::ProcessEnded)
          finding.connections.push_back(&each);
      }
    }

    const bool runs = process.fate() == Fate::Running;
    const Time first = finding.noticed != 0   ? finding.noticed
                       : finding.at.time != 0 ? finding.at.time
                                              : process.end_time();
    const Time last = finding.is_wait ? process.known_until().value_or(first) : finding.repeated;
    finding.first_time = context.job.common_time(process, first);
    finding.last_time = context.job.common_time(process, std::max(first, last));
    if (finding.over_since) finding.over_since = context.job.common_time(process, *finding.over_since);
    finding.ongoing =
        runs && !finding.over_since && (is_problem || finding.has(kLeavesOpen) || finding.rule == Rule::Waiting);
    if (is_problem) finding.shares[&process] = {finding.count, finding.last_time, finding.over_since.has_value()};
  }
}

void add_to_incident(Finding& whole, const Finding& part, bool is_repeat) {
  // One outage breaks many connections, and each counts.
  const bool is_on_another_connection = part.rule == whole.rule && part.process == whole.process &&
                                        !part.connections.empty() && !whole.connections.empty() &&
                                        part.connections.front() != whole.connections.front();
  if (is_repeat || is_on_another_connection) whole.count += part.count;
  // A repeat that ended its process is not over because an earlier one is. A peer that ended has no say in that.
  const bool is_over = is_repeat ? whole.over_since && part.over_since : whole.over_since || part.over_since;
  if (part.over_since > whole.over_since)
    std::tie(whole.over_since, whole.over_because) = std::tie(part.over_since, part.over_because);
  whole.ongoing = whole.ongoing || part.ongoing;
  if (!is_over || whole.ongoing) whole.over_since.reset();
  // A wait that something else ended began before that.
  if (is_repeat || !part.is_wait) whole.first_time = std::min(whole.first_time, part.first_time);
  whole.last_time = std::max(whole.last_time, part.last_time);
  whole.connections.insert(whole.connections.end(), part.connections.begin(), part.connections.end());
  for (const auto& [process, more] : part.shares) {
    Share& share = whole.shares[process];
    share = {share.count + more.count, std::max(share.last_time, more.last_time), share.is_over && more.is_over};
  }
}

void describe_incident(const Context& context, Finding& finding) {
  std::set<const Connection*> seen;
  std::erase_if(finding.connections, [&](const Connection* each) { return !seen.insert(each).second; });
  add_peers(finding);
  if (finding.over_since) finding.over_since = std::max(*finding.over_since, finding.last_time);
  // A stall is always over, and its advice is written for that.
  if (finding.over_since && finding.severity != Severity::Note && finding.rule != Rule::Stall) {
    const bool is_down = finding.process->ended_badly() && finding.process->successor == nullptr;
    finding.fix =
        finding.rule == Rule::PortDown
            ? fmt::format("{}, since the link is up again; the kernel's log and the switch's may say why it went down",
                          is_down ? "start the program again" : "nothing now")
            : "it is over; to keep it from coming back, " + as_clause(finding.fix);
  }
  const bool is_brief = finding.last_time - finding.first_time < kStuckAfter;
  if (finding.rule == Rule::NotSeen || finding.rule == Rule::EarlierFault ||
      (!finding.over_since && !finding.ongoing && !context.shows_time_of_day && (is_brief || finding.count == 1)))
    return;
  finding.period =
      is_brief ? "at " + context.when(finding.first_time)
               : fmt::format("from {} to {}", context.when(finding.first_time), context.when(finding.last_time));
  if (finding.over_since)
    finding.period += "; over by " + context.when(*finding.over_since) +
                      (finding.over_because.empty() ? "" : ", when " + finding.over_because);
  const bool is_cut_off = context.job.until() != read::kEndOfTime && !finding.process->knows(kFinalState);
  if (finding.ongoing)
    finding.period += is_cut_off      ? "; not over by " + context.when(context.job.until())
                      : finding.lasts ? "; ongoing"
                                      : "; ongoing, since nothing shows that it is over";
}

}  // namespace rdmatrace::rules
