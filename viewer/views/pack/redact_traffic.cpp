// Redacts the fixed-size records of the data path.
#include <algorithm>
#include <cstring>

#include "tracer/api/requests.hpp"
#include "viewer/read/bytes.hpp"
#include "viewer/views/pack/redactor.hpp"

namespace rdmatrace::pack {
namespace {

using format::Verb;

/// Goes through a record part by part.
class Rewriter {
 public:
  Rewriter(std::string& record, Pseudonyms& names) : record_(record), names_(names) {}

  template <class Part, class Change>
  bool next(const Change& change) {
    if (record_.size() - at_ < sizeof(Part)) return false;
    Part part{};
    std::memcpy(&part, &record_[at_], sizeof part);
    change(part);
    std::memcpy(&record_[at_], &part, sizeof part);
    at_ += sizeof part;
    return true;
  }
  template <class Part>
  bool keep() {
    return next<Part>([](Part&) {});
  }
  void clear_rest() { std::fill(record_.begin() + static_cast<ptrdiff_t>(at_), record_.end(), '\0'); }

  void sges(size_t count) {
    const auto change = [&](format::Sge& sge) { sge = {names_.address(sge.addr), sge.length, key(sge.lkey)}; };
    while (count-- != 0 && next<format::Sge>(change)) {
    }
  }

  bool send(bool datagram) {
    format::Send copy{};
    const bool whole = next<format::Send>([&](format::Send& send) {
      const bool has_address = format::has_remote_buffer(send.opcode) || send.opcode == IBV_WR_BIND_MW;
      send.wr_id = names_.wr_id(send.wr_id);
      // What an opcode does not use is whatever the program's memory held.
      send.remote = has_address ? names_.address(send.remote) : datagram ? send.remote : 0;
      send.key = has_address || datagram ? key(send.key) : 0;
      if (!format::has_immediate(send.opcode))
        send.imm_data = format::has_invalidate_rkey(send.opcode) ? key(send.imm_data) : 0;
      copy = send;
    });
    const auto operands = [&](format::SendExtra& extra) {
      if (format::is_atomic(copy.opcode)) extra.first = extra.second = 0;
    };
    if ((copy.send_flags & format::kHasExtra) != 0) next<format::SendExtra>(operands);
    sges(copy.sge_count);
    return whole;
  }

  bool receive() {
    size_t count = 0;
    const bool whole = next<format::Receive>([&](format::Receive& receive) {
      receive.wr_id = names_.wr_id(receive.wr_id);
      count = receive.sge_count;
    });
    sges(count);
    return whole;
  }

  bool completion(bool extended) {
    const bool whole = next<format::Completion>([&](format::Completion& wc) {
      wc.wr_id = names_.wr_id(wc.wr_id);
      const uint32_t flags = wc.status == IBV_WC_SUCCESS && (wc.opcode & IBV_WC_RECV) != 0 ? wc.wc_flags : 0;
      if ((flags & IBV_WC_WITH_IMM) == 0) wc.imm_data = (flags & IBV_WC_WITH_INV) != 0 ? key(wc.imm_data) : 0;
    });
    if (whole && extended) keep<format::CompletionExtra>();
    return whole;
  }

  void verb(Verb verb, uint8_t flags) {
    if (verb <= Verb::PostWqRecv || verb == Verb::WrComplete) {
      for (bool more = keep<format::Post>(); more;)
        more = verb == Verb::PostSend ? send((flags & format::kDatagram) != 0) : receive();
    } else if (verb <= Verb::NextPoll) {
      for (bool more = keep<format::Poll>(); more;) more = completion(verb != Verb::PollCq);
    } else if (!keep<format::Head>() || verb < Verb::WrComplete) {
      return;
    } else if (verb <= Verb::WrSendTso) {
      send(false);
    } else if (verb <= Verb::WrSetXrcSrqn) {
      next<format::Destination>([&](format::Destination& to) { to.remote_qkey = key(to.remote_qkey); });
    } else {
      sges(SIZE_MAX);
    }
  }

 private:
  uint32_t key(uint32_t value) { return names_.key(value); }

  std::string& record_;
  Pseudonyms& names_;
  size_t at_ = 0;
};

}  // namespace

bool redact_traffic(std::string& record, Pseudonyms& names) {
  const uint8_t type = read::type_of(record);
  const unsigned verb = type - format::kFirstVerbRecord;
  Rewriter rewriter(record, names);
  if (type == format::kBaseRecord) {
    rewriter.next<format::BaseRecord>([&](format::BaseRecord& base) { base.site = names.address(base.site); });
  } else if (type == format::kResultRecord) {
    rewriter.keep<format::ResultRecord>();
  } else if (verb < static_cast<unsigned>(Verb::Count)) {
    rewriter.verb(static_cast<Verb>(verb), record[3]);
  } else {
    return false;
  }
  rewriter.clear_rest();
  return true;
}

}  // namespace rdmatrace::pack
