#include "viewer/model/loading/failure_tracker.hpp"

#include <rdma/rdma_cma.h>

#include <algorithm>

#include "tracer/api/events.hpp"

namespace rdmatrace::model {
namespace {

using read::Event;
using read::Value;

constexpr size_t kMaxNested = 24;
constexpr size_t kMaxThreads = 8192;
constexpr size_t kMaxFailures = 256;
/// Failures of one call, error and site that differ in their arguments and are each kept.
constexpr size_t kMaxVariants = 4;
constexpr size_t kMaxUsers = 8;
constexpr size_t kMaxSites = 4096;
/// A program that asks for less after ENOMEM divides the size by a small number. A far smaller buffer is another one.
constexpr uint64_t kLargestStepDown = 64;

/// Purposes that are not simply one call's. They follow the CallIds.
enum Shared : uint32_t {
  kMaking = 1 << 16,
  kDestroying,
  kPosting,
  kReadingGid,
  kListing,
  kResolvingAddress,
  kResolvingRoute,
  kConnecting,
  kAdmitting,
  kJoining
};

bool is_same_kind(const Failure& failure, const Call& call, const std::optional<CmEvent>& event) {
  const auto type_and_status = [](const std::optional<CmEvent>& e) {
    return e ? std::pair(e->type, e->status) : std::pair(-1, 0);
  };
  return failure.call.type == call.type && failure.call.error == call.error && failure.call.at.site == call.at.site &&
         type_and_status(failure.event) == type_and_status(event);
}

}  // namespace

FailureTracker::Purpose FailureTracker::purpose_of(const Event& event) {
  if (event.verb) return {kPosting, uint64_t{event.object} * 2 + (event.is_receive ? 1 : 0)};
  if (event.depth != 0) return {kAdmitting};
  if (event.call->has(format::kDestroys)) return {kDestroying, event.object};
  if (event.is(CallId::ibv_modify_qp)) {
    return {static_cast<uint32_t>(event.call->id),
            uint64_t{event.object} << 8 | ((event.args["attr"]["qp_state"].number() + 1) & 0xff)};
  }
  if (event.call->has(format::kReadsGid)) return {kReadingGid};
  if (event.call->has(format::kListsDevices)) return {kListing};
  const ObjectKind made =
      event.call->makes_inside != ObjectKind::None ? event.call->makes_inside : event.call->returns();
  if (event.call->has(format::kSendsCommand)) {
    const uint64_t object = event.call->has(format::kCreates) ? 0 : event.object;
    return {static_cast<uint32_t>(event.call->id),
            object << 32 | (event.args["opcode"].number() << 16 | event.args["op_mod"].number())};
  }
  if (made != ObjectKind::None) return {kMaking, static_cast<uint64_t>(made)};
  return {static_cast<uint32_t>(event.call->id)};
}

std::optional<FailureTracker::Purpose> FailureTracker::purpose_of_event(int type) {
  if (type == RDMA_CM_EVENT_ADDR_RESOLVED || type == RDMA_CM_EVENT_ADDR_ERROR) return Purpose{kResolvingAddress};
  if (type == RDMA_CM_EVENT_ROUTE_RESOLVED || type == RDMA_CM_EVENT_ROUTE_ERROR) return Purpose{kResolvingRoute};
  if (type >= RDMA_CM_EVENT_CONNECT_RESPONSE && type <= RDMA_CM_EVENT_ESTABLISHED) return Purpose{kConnecting};
  if (type == RDMA_CM_EVENT_MULTICAST_JOIN || type == RDMA_CM_EVENT_MULTICAST_ERROR) return Purpose{kJoining};
  return std::nullopt;
}

void FailureTracker::take(const Event& event) {
  if (event.verb && !event.failed) {
    if (!open_.empty() && event.accepted != 0 && !event.unfinished) note_success(purpose_of(event), event, event.start);
    return;
  }
  if (event.unfinished || (event.call->is_fact() && !event.is(CallId::fact_incident))) return;
  if (threads_.size() > kMaxThreads) threads_.clear();
  Thread& thread = threads_[event.tid];
  if (thread.latest_refusal && (event.call->is_fact() || event.call->is_syscall())) take_beneath_verb(event, thread);
  if (event.call->is_fact()) return;
  if (!event.call->is_syscall()) thread.latest_refusal.reset();

  if (!event.failed && !event.abandoned) {
    if (event.is(CallId::rdma_get_cm_event)) {
      if (std::optional<CmEvent> bad = take_cm_event(event)) thread.event = std::move(bad);
    }
  }
  if (event.depth == 0) return take_outermost(event, thread);
  if (drops_a_request(event, thread)) {
    objects_.connections().take_dropped_request(event);
    if (event.end >= since_) add(event, thread);
    return thread.nested.clear();
  }
  const bool found_none = event.is(CallId::ibv_get_device_list) && !event.args["devices"];
  if (!event.failed && !found_none) return;
  failed_beneath_.insert(event.call);
  // The latest matter most: a long call may have shrugged off many.
  if (thread.nested.size() == kMaxNested) thread.nested.erase(thread.nested.begin());
  thread.nested.emplace_back(event);
}

/// librdmacm destroys the id of a request that it cannot set up, and the program never hears of either.
bool FailureTracker::drops_a_request(const Event& event, const Thread& thread) const {
  if (!event.is(CallId::rdma_destroy_id) || event.failed || thread.nested.empty()) return false;
  const CmId* id = find_in(process_.ids, event.object);
  // The recorder gives such a call a failure's evidence. Without that, the id's making may merely be overwritten.
  return (id == nullptr || id->state == CmState::Unknown) &&
         (event.evidence["limits"].type() != nullptr || process_.knows(kControlCalls));
}

/// A post is stamped before the call, so what failed beneath it, and its evidence, come after it.
void FailureTracker::take_beneath_verb(const Event& event, Thread& thread) {
  Failure& failure = process_.failures[thread.latest_refusal.value_or(0)];
  if (event.call->is_fact()) {
    if (!failure.call.evidence && event.args["call"].bytes() == failure.call.name())
      failure.call.evidence = read::KeptValue(event.evidence);
    thread.latest_refusal.reset();
  } else if (event.is(CallId::sys_write) && event.error == failure.call.errno_after && failure.nested.empty()) {
    failure.nested.emplace_back(event);
  }
}

std::optional<CmEvent> FailureTracker::take_cm_event(const Event& event) {
  const Value got = event.args["event"];
  const CmId* id = find_in(process_.ids, event.object);
  const CmEvent taken = {static_cast<int>(got["event"].integer()), static_cast<int>(got["status"].integer()),
                         id != nullptr ? *id : CmId{}};
  if (api::is_bad_cm_event(taken.type)) return taken;
  // A synchronous call has not yet returned, and so not yet stamped its step.
  const Time began = event.depth != 0 ? event.start : taken.id.last_step.time;
  if (const std::optional<Purpose> purpose = purpose_of_event(taken.type)) note_success(*purpose, event, began);
  return std::nullopt;
}

void FailureTracker::take_outermost(const Event& event, Thread& thread) {
  if (!thread.nested.empty())
    std::erase_if(thread.nested, [&](const Call& call) { return call.at.time < event.start; });
  const bool found_none = event.call->has(format::kListsDevices) && !event.args["devices"];
  const bool reports_failure =
      !event.abandoned && (found_none || (thread.event && event.is(CallId::rdma_get_cm_event)));
  const bool is_empty_channel = event.error == EAGAIN && event.call->has(format::kTakesEvent);
  if ((event.failed && !is_empty_channel) || reports_failure) {
    if (event.end >= since_) add(event, thread);
  } else if (!event.failed && !event.abandoned && !open_.empty()) {
    note_success(purpose_of(event), event, event.start);
  }
  if (!event.failed && !event.abandoned && !event.call->has(format::kFrequent)) note_precedent(event);
  note_errno(event, thread);
  thread.nested.clear();
  thread.event.reset();
}

void FailureTracker::note_precedent(const Event& event) {
  if (precedents_.size() == kMaxSites && !precedents_.contains(event.site)) return;
  Precedents& precedents = precedents_[event.site];
  if (precedents.type != event.call) precedents = {event.call, 0, read::KeptValue(event.args), {}};
  ++precedents.count;
  precedents.last_args = read::KeptValue(event.args);
}

void FailureTracker::note_errno(const Event& event, Thread& thread) {
  if (event.abandoned || event.errno_after == 0) return;
  const auto setter = std::find_if(thread.nested.begin(), thread.nested.end(),
                                   [&](const Call& call) { return call.failed && call.error == event.errno_after; });
  if (event.errno_after == event.errno_before && setter == thread.nested.end()) return;
  const ErrnoOrigin origin = {event.errno_after,
                              event.call,
                              setter != thread.nested.end() ? setter->type : nullptr,
                              event.failed,
                              {event.start, event.site}};
  thread.errno_origin = origin;
  auto& all = process_.errno_origins;
  const auto same =
      std::find_if(all.begin(), all.end(), [&](const ErrnoOrigin& other) { return other.value == origin.value; });
  if (same != all.end()) {
    *same = origin;
  } else if (all.size() < kMaxFailures) {
    all.push_back(origin);
  }
}

FailureTracker::Target FailureTracker::target_of(const Event& event) const {
  Target target = {event.site, event.args.parameter("addr").number(), event.args.parameter("length").number(), {}};
  if (format::kind_of(event.object) == ObjectKind::Qp && !event.call->has(format::kCreates)) target.qp = event.object;
  if (const Pd* pd = find_in(process_.pds, event.args["pd"].handle())) target.context = pd->context;
  if (target.start == 0) target.start = event.args.parameter("iova").number();
  if (const CmId* id = find_in(process_.ids, event.object)) target.address = id->destination;
  if (event.is(CallId::ibv_create_ah)) {
    const Path path = Path::from(event.args["attr"]);
    target.address = path.is_global ? std::string(path.dgid.begin(), path.dgid.end()) : std::to_string(path.dlid);
  }
  return target;
}

bool FailureTracker::is_second_try(const Purpose& purpose, const Failure& failure, const Target& failed,
                                   const Target& tried) {
  if (!failed.address.empty()) return failed.address == tried.address;
  if (purpose.what != kMaking) return true;
  if (purpose.detail != static_cast<uint64_t>(ObjectKind::Mr)) return failed.site == tried.site;
  if (failed.context != 0 && tried.context != 0 && failed.context != tried.context) return false;
  const bool overlaps = tried.start - failed.start < failed.length || failed.start - tried.start < tried.length;
  // A library registers all its memory at one site, so a smaller size there is a second try only if size was the
  // trouble.
  return overlaps || (failure.call.error == ENOMEM && failed.site == tried.site && tried.length < failed.length &&
                      tried.length >= failed.length / kLargestStepDown);
}

void FailureTracker::note_success(const Purpose& purpose, const Event& event, Time began) {
  auto [entry, end] = open_.equal_range(purpose);
  if (entry == end) return;
  const Target target = target_of(event);
  while (entry != end) {
    Failure& failure = process_.failures[entry->second.index];
    // What another thread makes elsewhere in the program has nothing to do with it.
    const bool is_unrelated =
        purpose.what == kMaking && failure.call.tid != event.tid && failure.call.at.site != event.site;
    const bool may_follow_up = began >= failure.last_time && target.qp == entry->second.target.qp;
    const bool recovers = may_follow_up && is_second_try(purpose, failure, entry->second.target, target);
    if (recovers || (may_follow_up && !is_unrelated && !failure.similar_success)) {
      (recovers ? failure.recovered : failure.similar_success) = Moment{event.start, event.site};
      failure.recovered_by = event.call;
    }
    entry = recovers ? open_.erase(entry) : std::next(entry);
  }
}

void FailureTracker::note_latest(Failure& failure, const Event& event) const {
  failure.last_time = event.end;
  failure.traffic_before = process_.traffic_seen;
  failure.creations_before = process_.creations_seen;
  failure.similar_success.reset();
  failure.recovered_by = nullptr;
  objects_.connections().add_concerned(event, failure.connections);
}

Failure FailureTracker::describe(const Event& event, Thread& thread) {
  Failure failure;
  failure.call = Call(event);
  note_latest(failure, event);
  failure.nested = thread.nested;
  failure.event = thread.event;
  failure.drops_request = event.depth != 0 && !event.verb;
  if (thread.errno_origin && thread.errno_origin->value == event.errno_before) failure.stale = thread.errno_origin;
  if (event.verb && event.call->call_class == format::CallClass::Post) failure.refusal = traffic_.refusal(event);
  if (const CmId* id = find_in(process_.ids, event.object)) failure.id = *id;
  if (failure.event && failure.id && failure.id->id == failure.event->id.id) failure.event->id = *failure.id;
  if (Qp* qp = objects_.qp(failure.id ? failure.id->qp : event.object)) {
    qp->is_named = true;
    failure.qp = qp;
    failure.qp_state = qp->state;
    failure.groups = qp->groups;
  }
  failure.operands = process_.operands(event.args);
  if (const auto same_line = precedents_.find(event.site);
      same_line != precedents_.end() && same_line->second.type == event.call)
    failure.precedents = same_line->second;
  failure.live = objects_.live_counts();
  if (!event.call->has(format::kDestroys)) return failure;
  for (const auto& [id, object] : process_.live) {
    if (event.object == 0 || std::count(object.uses.begin(), object.uses.end(), event.object) == 0) continue;
    if (failure.user_count++ < kMaxUsers) failure.users.emplace_back(id, object);
  }
  return failure;
}

void FailureTracker::add(const Event& event, Thread& thread) {
  const Purpose purpose = thread.event ? purpose_of_event(thread.event->type).value_or(Purpose{}) : purpose_of(event);
  auto& failures = process_.failures;
  Call gist;
  gist.type = event.call;
  gist.error = event.error;
  gist.at.site = event.site;

  // A repeat is only counted.
  Open* twin = nullptr;
  size_t variants = 0;
  for (auto [entry, end] = open_.equal_range(purpose); entry != end; ++entry) {
    const Failure& failure = failures[entry->second.index];
    if (!is_same_kind(failure, gist, thread.event)) continue;
    if (++variants == kMaxVariants || failure.call.args.get().bytes() == event.args.bytes()) twin = &entry->second;
  }
  if (twin != nullptr) {
    ++failures[twin->index].count;
    note_latest(failures[twin->index], event);
    twin->target = target_of(event);
    return;
  }

  // One that the program has got over gives up its place. Its count passes to another like it.
  std::vector<size_t> settled;
  for (size_t index = 0; index < failures.size(); ++index) {
    if (failures[index].recovered && is_same_kind(failures[index], gist, thread.event)) settled.push_back(index);
  }
  size_t place = failures.size();
  if (settled.size() >= 2) {
    place = settled.back();
    Failure& heir = failures[settled.front()];
    heir.count += failures[place].count;
    heir.connections.insert(heir.connections.end(), failures[place].connections.begin(),
                            failures[place].connections.end());
  } else if (place == kMaxFailures) {
    ++process_.failures_left_out;
    return;
  } else {
    failures.emplace_back();
  }
  failures[place] = describe(event, thread);
  open_.emplace(purpose, Open{place, target_of(event)});
  if (event.verb) thread.latest_refusal = place;
}

/// The recorder counts each call's failures, and keeps some from each line and of each error. So where all that it kept
/// are alike, so were the others.
void FailureTracker::count_overwritten() {
  std::map<const read::CallType*, std::vector<Failure*>> by_call;
  for (Failure& failure : process_.failures) by_call[failure.call.type].push_back(&failure);
  for (const auto& [call, kept] : by_call) {
    uint64_t seen = 0;
    bool are_alike = !failed_beneath_.contains(call) && !call->has(format::kTakesEvent);
    for (const Failure* failure : kept) {
      seen += failure->count;
      are_alike = are_alike && failure->call.failed && !failure->refusal && !failure->recovered &&
                  is_same_kind(*failure, kept.front()->call, kept.front()->event);
    }
    const uint64_t counted = process_.trace->counts()[call - process_.trace->schema().calls().data()].failed;
    if (are_alike && counted > seen) kept.back()->count += counted - seen;
  }
}

void FailureTracker::finish() {
  if (since_ == 0 && process_.knows(kFinalState) && !process_.knows(kControlCalls) && process_.failures_left_out == 0)
    count_overwritten();
  // The post that made up for a refused one may have been overwritten, but it was counted.
  for (Failure& failure : process_.failures) {
    const Qp* qp = failure.qp;
    if (!failure.refusal || failure.recovered || qp == nullptr || !qp->counts.exact ||
        process_.lost_until[kTraffic] < failure.call.end)
      continue;
    const auto counter = failure.call.is(CallId::ibv_post_recv) ? &Counts::receives : &Counts::sends;
    if (static_cast<uint32_t>(qp->base.*counter + qp->counts.*counter) != failure.refusal->posted)
      failure.recovered = Moment{};
  }
  std::stable_sort(process_.failures.begin(), process_.failures.end(),
                   [](const Failure& a, const Failure& b) { return a.call.end < b.call.end; });
}

}  // namespace rdmatrace::model
