#include "tracer/record/state/objects.hpp"

#include <infiniband/verbs.h>

#include <unordered_set>

#include "tracer/api/facts.hpp"
#include "tracer/api/requests.hpp"
#include "tracer/record/evidence/facts.hpp"
#include "tracer/record/runtime/private_stack.hpp"
#include "tracer/record/runtime/probe.hpp"
#include "tracer/record/state/thread.hpp"

namespace rdmatrace::record {

constinit ObjectIndex<&Object::by_address, &Object::address_bucket> objects_by_address;
constinit ObjectIndex<&Object::by_number, &Object::number_bucket> qps_by_number;

namespace {

struct Registry {
  std::array<uint32_t, static_cast<size_t>(ObjectKind::Count)> last_numbers{};
  std::unordered_set<ObjectId> live_ids;
  // A queue's Object is reused only for a queue, so that whoever still points to it finds a slot there.
  std::array<std::vector<Object*>, 2> idle;
};
constinit Registry* registry = nullptr;  // Under the recorder's lock.

/// The objects that a queue refers to.
struct Relations {
  Object* context = nullptr;
  Object* srq = nullptr;
  std::array<Object*, 2> cqs{};
};

bool is_queue(ObjectKind kind) {
  return kind == ObjectKind::Qp || kind == ObjectKind::Cq || kind == ObjectKind::Srq || kind == ObjectKind::Wq;
}

Relations relations_of(Thread& thread, ObjectKind kind, const void* address) {
  Relations found;
  if (!is_queue(kind)) return found;
  // Each of the four begins with its context.
  found.context = find_or_adopt(thread, ObjectKind::Context, *static_cast<ibv_context* const*>(address));
  const auto* qp = static_cast<const ibv_qp*>(address);
  // An XRC receive QP leaves these unset.
  if (kind != ObjectKind::Qp || qp->qp_type == IBV_QPT_XRC_RECV) return found;
  found.srq = find_or_adopt(thread, ObjectKind::Srq, qp->srq);
  found.cqs[0] = find_or_adopt(thread, ObjectKind::Cq, qp->send_cq);
  if (qp->recv_cq != qp->send_cq) found.cqs[1] = find_or_adopt(thread, ObjectKind::Cq, qp->recv_cq);
  return found;
}

ObjectId next_id(ObjectKind kind) {
  uint32_t& number = registry->last_numbers[static_cast<size_t>(kind)];
  do {
    number = number % format::largest_number(kind) + 1;
  } while (!registry->live_ids.insert(format::object_id(kind, number)).second);
  return format::object_id(kind, number);
}

format::QueueSlot* take_slot(const Locked& session) {
  auto& idle = session->idle_queue_slots;
  if (!idle.empty()) {
    format::QueueSlot* slot = idle.back();
    idle.pop_back();
    *slot = {};
    return slot;
  }
  void* room = session->pool.table_slot(format::ChunkKind::Queues, sizeof(format::QueueSlot));
  if (room != nullptr) return static_cast<format::QueueSlot*>(room);
  ++session->file->header().loss.untabled;
  return new format::QueueSlot{};
}

void change_attachment(Object& qp, int32_t change) {
  for (Object* cq : qp.cqs) {
    // A QP outlives its CQ only if its device was closed under it.
    if (cq == nullptr || (change < 0 && cq->made_ticks > qp.made_ticks)) continue;
    // Pairs with only_qp_of(), which must never see a count of 1 beside the XOR of two.
    const uint32_t count = cq->attached_count + change;
    store_release(cq->attached_count, 0);
    store_release(cq->attached, cq->attached ^ reinterpret_cast<uintptr_t>(&qp));
    store_release(cq->attached_count, count);
  }
}

void remove_locked(const Locked& session, Object& object) {
  objects_by_address.erase(object);
  if (object.by_number.key != 0) qps_by_number.erase(object);
  change_attachment(object, -1);
  object.cqs = {};
  if (object.slot != nullptr) {
    store_relaxed(object.slot->object, 0);
    session->idle_queue_slots.push_back(object.slot);
  }
  registry->live_ids.erase(object.id);
  store_relaxed(object.id, 0);
  registry->idle[object.slot != nullptr ? 1 : 0].push_back(&object);
}

/// All but the links, which a reader may be following.
Object* blank_object(bool for_queue) {
  std::vector<Object*>& idle = registry->idle[for_queue ? 1 : 0];
  if (idle.empty()) return new Object;
  Object* object = idle.back();
  idle.pop_back();
  const Object blank;
  const auto copy = [&](size_t from, size_t to) {
    std::memcpy(reinterpret_cast<char*>(object) + from, reinterpret_cast<const char*>(&blank) + from, to - from);
  };
  copy(offsetof(Object, owners), offsetof(Object, by_number));
  copy(offsetof(Object, srq), sizeof(Object));
  return object;
}

template <class T>
T* as(const void* address, bool wanted) {
  return wanted ? static_cast<T*>(const_cast<void*>(address)) : nullptr;
}

/// With `replace` off, an object that is already there is returned, and `added` is false.
Object* add(Thread& thread, ObjectKind kind, const void* address, bool replace, bool& added) {
  const Relations relations = relations_of(thread, kind, address);
  const Locked session(thread);
  if (!session) return nullptr;
  if (registry == nullptr) registry = new Registry;
  if (Object* old = find_object(kind, address)) {
    if (!replace) return old;
    // Its destroy call is about to return on another thread, or was never seen.
    remove_locked(session, *old);
  }
  added = true;
  Object& object = *blank_object(is_queue(kind));
  store_relaxed(object.id, next_id(kind));
  object.made_ticks = ticks();
  object.context = relations.context != nullptr ? relations.context->id : 0;
  if (is_queue(kind)) {
    object.slot = take_slot(session);
    store_relaxed(object.slot->object, object.id);
  }
  if (kind == ObjectKind::Qp) {
    const auto* qp = static_cast<const ibv_qp*>(address);
    object.is_datagram = qp->qp_type == IBV_QPT_UD || qp->qp_type == IBV_QPT_DRIVER;
    object.is_xrc = qp->qp_type == IBV_QPT_XRC_SEND;
    object.plain_opcodes = object.is_datagram || object.is_xrc ? 0 : ~format::kOpcodesWithExtra;
    object.srq = relations.srq;
    object.cqs = relations.cqs;
    change_attachment(object, 1);
    qps_by_number.insert(object, number_key(object.context, qp->context, qp->qp_num));
  }
  objects_by_address.insert(object, address_key(kind, address));
  return &object;
}

}  // namespace

Object* find_object_surely(const Thread& thread, ObjectKind kind, const void* address) {
  if (Object* object = find_object(kind, address)) return object;
  const Locked session(thread);
  return find_object(kind, address);
}

Object* add_object(Thread& thread, ObjectKind kind, const void* address) {
  bool added = false;
  return add(thread, kind, address, true, added);
}

Object* adopt_object(Thread& thread, ObjectKind kind, const void* address) {
  using enum ObjectKind;
  const KeepErrno keep;
  if (address == nullptr || has_given_up()) return nullptr;
  if (Object* known = find_object_surely(thread, kind, address)) return known;
  const size_t size = kind == Qp ? sizeof(ibv_qp) : kind == Context ? sizeof(ibv_context) : sizeof(ibv_mr);
  if (!is_readable(address, is_queue(kind) || kind == Context || kind == Mr ? size : 1)) return nullptr;
  Object* object = nullptr;
  on_private_stack([&] {
    bool added = false;
    object = add(thread, kind, address, false, added);
    if (!added) return;
    if (kind == Qp) set_takes_datagrams(*object, api::takes_datagrams(static_cast<const ibv_qp*>(address)->qp_type));
    const api::AdoptedFact fact = {as<ibv_context>(address, kind == Context),
                                   as<ibv_pd>(address, kind == Pd),
                                   as<ibv_mr>(address, kind == Mr),
                                   as<ibv_cq>(address, kind == Cq),
                                   as<ibv_qp>(address, kind == Qp),
                                   as<ibv_srq>(address, kind == Srq),
                                   as<ibv_wq>(address, kind == Wq)};
    record_fact(thread, api::CallId::fact_adopted, &fact, object->id);
  });
  return object;
}

void set_takes_datagrams(Object& qp, bool takes_datagrams) {
  qp.receiver.takes_datagrams = takes_datagrams;
  for (Object* cq : qp.cqs) {
    if (cq != nullptr && !takes_datagrams) store_relaxed(cq->has_connected_qp, true);
  }
}

void remove_object(const Thread& thread, Object& object, ObjectId id) {
  const Locked session(thread);
  if (!session) return;
  if (object.id == id) remove_locked(session, object);
  // Nothing will be overwritten, so nothing else would make the keeper let go.
  if (session->file->is_unlimited()) session->pool.forget(id);
}

void forget_all_objects() {
  objects_by_address.clear();
  qps_by_number.clear();
  registry = nullptr;
}

}  // namespace rdmatrace::record
