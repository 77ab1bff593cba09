#include "viewer/describe/verb_arguments.hpp"

#include <arpa/inet.h>

#include "tracer/api/constants.hpp"
#include "tracer/api/requests.hpp"
#include "viewer/describe/values.hpp"
#include "viewer/read/verb_record.hpp"

namespace rdmatrace::describe {
namespace {

using format::Shape;

// One struct serves for calls, requests and SGEs alike: each writes only the fields that it has.
// clang-format off
#define FIELDS(X)                                                                                                    \
  X(qp, Handle) X(cq, Handle) X(srq, Handle) X(wq, Handle) X(ah, Handle) X(mw, Handle) X(mr, Handle) X(wr, Struct)   \
  X(recv_wr, Struct) X(sg_list, Struct) X(buf_list, Struct) X(wr_id, Uint) X(opcode, Enum) X(send_flags, Flags)      \
  X(wr_flags, Flags) X(mw_access_flags, Flags) X(num_sge, Int) X(addr, Address) X(length, Uint) X(lkey, Key)         \
  X(rkey, Key) X(remote_addr, Address) X(imm_data, Hex) X(invalidate_rkey, Key) X(compare_add, Hex) X(compare, Hex)  \
  X(add, Hex) X(swap, Hex) X(remote_qpn, Hex) X(remote_qkey, Key) X(remote_srqn, Hex) X(hdr_sz, Uint) X(mss, Uint)   \
  X(len, Uint) X(type, Hex) X(level, Uint) X(num_entries, Int) X(bad_wr, Uint) X(requests, Uint)
// clang-format on

enum class Name : uint8_t {
#define X(name, kind) name,
  FIELDS(X)
#undef X
};

const StructType& verb_fields() {
  static StructType type;
  if (!type.members.empty()) return type;
#define X(name, kind) type.members.push_back({#name, Kind::kind});
  FIELDS(X)
#undef X
  const auto member = [](Name name) -> Member& { return type.members[static_cast<size_t>(name)]; };
  for (Member& list : type.members) {
    if (list.kind != Kind::Struct) continue;
    list.members = &type;
    list.flags = format::kRepeated;
  }
  member(Name::opcode).constants = &enum_type(api::kWrOpcode);
  member(Name::send_flags).constants = member(Name::wr_flags).constants = &enum_type(api::kSendFlags);
  member(Name::mw_access_flags).constants = &enum_type(api::kAccess);
  member(Name::requests).flags = format::kDetail;
  return type;
}
#undef FIELDS

class Encoder {
 public:
  Encoder(const Event& event, const QpOutline& qp, WireBuilder& out) : event_(event), qp_(qp), out_(out) {}

  void call() {
    put(queue_parameter(), event_.object);
    if (event_.is_chain()) chain();
    if (event_.shape() == Shape::Poll) put_signed(Name::num_entries, event_.num_entries);
    if (event_.shape() == Shape::BatchPost) put(Name::requests, event_.count);
    if (event_.is_builder()) builder(event_.requests.front());
  }

 private:
  void put(Name name, uint64_t value) { out_.number(static_cast<size_t>(name), value); }
  void put_signed(Name name, int64_t value) { put(name, format::zigzag(value)); }

  [[nodiscard]] Name queue_parameter() const {
    if (event_.call->call_class == format::CallClass::Poll) return Name::cq;
    return event_.is(CallId::ibv_post_srq_recv) ? Name::srq : event_.is(CallId::ibv_post_wq_recv) ? Name::wq : Name::qp;
  }

  void chain() {
    const Name list = queue_parameter() == Name::qp ? Name::wr : Name::recv_wr;
    for (const Request& request : event_.requests) {
      out_.nested(static_cast<size_t>(list), [&] {
        put(Name::wr_id, request.wr_id);
        if (!event_.is_receive) {
          put_signed(Name::opcode, request.opcode);
          put(Name::send_flags, request.send_flags);
        }
        buffers(Name::sg_list, request);
        if (request.num_sge != request.sge_count) put_signed(Name::num_sge, request.num_sge);
        if (event_.is_receive) return;
        operands(request);
        if (request.has_destination) destination(request);
        if (qp_.qp_type == IBV_QPT_XRC_SEND) put(Name::remote_srqn, request.extra.remote_srqn);
      });
    }
    if (event_.bad_wr) put(Name::bad_wr, *event_.bad_wr);
  }

  void builder(const Request& request) {
    switch (event_.shape()) {
      case Shape::UdAddress: return destination(request);
      case Shape::XrcSrqn: return put(Name::remote_srqn, request.extra.remote_srqn);
      case Shape::Sges:
      case Shape::InlineData:
        if (event_.call->name.ends_with("_list") || request.sge_count > 1)
          return buffers(event_.shape() == Shape::Sges ? Name::sg_list : Name::buf_list, request);
        if (request.sge_count != 0) buffer(request, event_.sges_of(request).front());
        return;
      default:
        put(Name::wr_id, request.wr_id);
        put(Name::wr_flags, request.send_flags);
        operands(request);
    }
  }

  void buffer(const Request& request, const Sge& sge) {
    put(Name::addr, sge.addr);
    put(Name::length, sge.length);
    if (event_.shape() != Shape::InlineData && !format::is_sent_inline(request.opcode, request.send_flags))
      put(Name::lkey, sge.lkey);
  }

  void buffers(Name list, const Request& request) {
    for (const Sge& sge : event_.sges_of(request))
      out_.nested(static_cast<size_t>(list), [&] { buffer(request, sge); });
  }

  void destination(const Request& request) {
    put(Name::ah, request.ah);
    put(Name::remote_qpn, request.remote_qpn);
    put(Name::remote_qkey, request.remote_qkey);
  }

  void operands(const Request& request) {
    const format::SendExtra& extra = request.extra;
    const bool posted = event_.shape() == Shape::SendChain;
    if (format::has_remote_buffer(request.opcode)) {
      put(Name::remote_addr, request.remote_addr);
      put(Name::rkey, request.rkey);
    }
    if (format::has_immediate(request.opcode)) put(Name::imm_data, ntohl(request.imm_data));
    if (format::has_invalidate_rkey(request.opcode)) put(Name::invalidate_rkey, request.imm_data);
    switch (request.opcode) {
      case IBV_WR_ATOMIC_FETCH_AND_ADD: return put(posted ? Name::compare_add : Name::add, extra.first);
      case IBV_WR_ATOMIC_CMP_AND_SWP:
        put(posted ? Name::compare_add : Name::compare, extra.first);
        return put(Name::swap, extra.second);
      case IBV_WR_BIND_MW:
        put(Name::mw, static_cast<ObjectId>(extra.second));
        put(Name::rkey, request.rkey);
        put(Name::mr, extra.second >> 32);
        put(Name::addr, request.remote_addr);
        put(Name::length, extra.first);
        return put(Name::mw_access_flags, extra.access);
      case IBV_WR_TSO: put(Name::hdr_sz, extra.first); return put(Name::mss, extra.second);
      case api::newer::IBV_WR_FLUSH:
        put(Name::len, extra.first);
        put(Name::type, extra.second & 0xff);
        return put(Name::level, extra.second >> 8);
      default: return;
    }
  }

  const Event& event_;
  const QpOutline& qp_;
  WireBuilder& out_;
};

}  // namespace

Value arguments_of(const Event& event, const QpOutlines& qps, WireBuilder& storage) {
  if (!event.verb) return event.args;
  storage.clear();
  Encoder(event, qps.of(*event.trace, event.object), storage).call();
  return {verb_fields(), storage.bytes()};
}

}  // namespace rdmatrace::describe
