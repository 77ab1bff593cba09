// A process that chose a wrong GID hands it to its peers, and they often fail before it does. This finds that process.
#include <algorithm>

#include "viewer/rules/calls/addresses.hpp"

namespace rdmatrace::rules {
namespace {

using read::Gid;

/// One wrong GID fails the calls of a few neighbours. Far more failures than that have another cause.
constexpr size_t kFailuresFollowed = 256;

struct GidRead {
  ObjectId context;
  uint32_t port;
  uint32_t index;
  Gid gid;
  Moment at;
};

/// Keeps the GID that each process read last from each device. A scan of the table comes before that choice.
class GidReads : public Check {
 public:
  void control_call(const Process& process, const read::Event& event) override {
    if (!event.is(CallId::ibv_query_gid) || event.depth != 0 || event.failed || event.unfinished || event.abandoned)
      return;
    reads_[process.index][event.object] = {event.object,
                                           static_cast<uint32_t>(event.args["port_num"].number()),
                                           static_cast<uint32_t>(event.args["index"].number()),
                                           event.args["gid"].gid(),
                                           {event.start, event.site}};
  }

  void before_destroy(const Process& process, const read::Event& event) override {
    // A library opens and closes devices to look at them. Only one that has had a QP can have handed out its GID.
    const auto reads = format::kind_of(event.object) == ObjectKind::Context ? reads_.find(process.index) : reads_.end();
    if (reads != reads_.end() && (process.qps.empty() || process.qps.back()->context != event.object))
      reads->second.erase(event.object);
  }

  /// The processes' latest reads that gave `gid`.
  [[nodiscard]] std::vector<std::pair<size_t, const GidRead*>> that_gave(const Gid& gid) const {
    std::vector<std::pair<size_t, const GidRead*>> found;
    for (const auto& [index, reads] : reads_) {
      for (const auto& [context, read] : reads) {
        if (read.gid == gid) found.emplace_back(index, &read);
      }
    }
    return found;
  }

 private:
  std::map<size_t, std::map<ObjectId, GidRead>> reads_;  // By process and context.
};

struct Source {
  const Process* process;
  const GidRead* read;
};

bool ran_together(const Process& a, const Process& b) {
  const read::ProcessInfo& first = a.trace->process();
  const read::ProcessInfo& second = b.trace->process();
  if (first.job != second.job) return false;
  const auto ended_before = [](const Process& one, const Process& other) {
    return one.ending().time && *one.ending().time < other.trace->start();
  };
  return !model::share_a_clock(a, b) || (!ended_before(a, b) && !ended_before(b, a));
}

/// The other processes that can have handed out the address of the failed call.
std::vector<Source> sources_of(const Context& context, const FailedCall& failed, const Gid& dgid) {
  const Value number = failed.parameter("dest_qp_num");
  std::vector<Source> sources;
  for (const auto& [index, read] : context.check<GidReads>().that_gave(dgid)) {
    const Process& other = context.job.processes()[index];
    if (&other == &failed.process || !ran_together(other, failed.process)) continue;
    bool has_qp = !number;
    bool chose_another = false;
    for (const auto& qp : other.qps) {
      if (qp->context != read->context) continue;
      has_qp = has_qp || qp->qp_num == number.number();
      chose_another = chose_another || (qp->connected && qp->path && qp->path->sgid_index != read->index);
    }
    // A scan can end on an empty entry, and an AH names no QP by which to tell that from a choice.
    if (has_qp && !chose_another && (number || dgid != Gid{})) sources.push_back({&other, read});
  }
  return sources;
}

/// The fault of `source`, if its GID is what made the call fail.
Verdict fault_of(const Source& source, const FailedCall& failed, const Addressed& to) {
  const GidRead& read = *source.read;
  const Process& process = *source.process;
  const model::Port* port = process.port(read.context, read.port);
  if (port == nullptr) return std::nullopt;
  Verdict verdict;
  if (read.gid == Gid{}) {
    verdict = empty_gid_entry(process, read.at.site, "index", read.index, port->near(read.at.time),
                              port_text(process, read.context, read.port));
    if (!verdict) return std::nullopt;
    verdict->act = fmt::format("uses GID index {}, which is empty", read.index);
    verdict->cause += ", so ibv_query_gid gave zeros, and the process passed those to its peers as its address";
    verdict->culprits = Processes{&process};
  } else if (const auto theirs = gid_use(process, read.context, read.port, read.index, read.at.time);
             theirs && to.source) {
    const uint64_t site = failed.failure.call.at.site;
    verdict = gids_clash(*to.source, *theirs, site);
    if (!verdict) verdict = gids_are_apart(*to.source, *theirs, site);
    if (!verdict || verdict->act.empty() || verdict->culprits != Processes{&process}) return std::nullopt;
    verdict->cause =
        fmt::format("it passed {} to {}, which cannot reach that from its GID {}", describe::gid_text(read.gid),
                    process_text(failed.process), entry_text(to.source->entry));
  } else {
    return std::nullopt;
  }
  verdict->process = &process;
  verdict->blames = &process;  // If a call of its own failed on that GID, the two are one fault.
  verdict->at = read.at;
  verdict->noticed = std::max(read.at.time, process.last_progress);
  return verdict;
}

}  // namespace

std::unique_ptr<Check> gid_reads() { return std::make_unique<GidReads>(); }

void find_gid_sources(const Context& context, Findings& findings) {
  std::map<size_t, Finding> faults;  // By process.
  std::vector<Finding*> address_failures;
  for (Finding& finding : findings) {
    const auto* failure = std::get_if<const model::Failure*>(&finding.subject);
    const Rule rule = finding.underlying.value_or(finding.rule);
    if (failure == nullptr || finding.severity != Severity::Error ||
        (rule != Rule::GidInvalid && rule != Rule::GidChoice && rule != Rule::AddressUnreachable))
      continue;
    address_failures.push_back(&finding);
    const FailedCall failed = trace_inwards(*finding.process, **failure);
    const std::optional<Addressed> to = addressed_by(failed);
    if (!to || address_failures.size() > kFailuresFollowed) continue;
    // QP numbers repeat across hosts. Every process that handed out zeros is at fault, whichever this peer is.
    const std::vector<Source> sources = sources_of(context, failed, to->path.dgid);
    for (const Source& source : sources) {
      Verdict fault = fault_of(source, failed, *to);
      if (!fault) continue;
      if (to->source) finding.blames = source.process;
      faults.try_emplace(source.process->index, std::move(*fault));
    }
  }
  for (Finding* finding : address_failures) {
    if (faults.contains(finding->process->index)) finding->blames = finding->process;
  }
  for (auto& [index, fault] : faults) findings.push_back(std::move(fault));
}

}  // namespace rdmatrace::rules
