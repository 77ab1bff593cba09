#include "viewer/views/pack/redactor.hpp"

#include <algorithm>
#include <utility>

#include "viewer/read/bytes.hpp"

namespace rdmatrace::pack {
namespace {

using format::ChunkKind;
using format::Kind;
using read::CallId;
using read::Value;

bool is_any(const read::Member& member, std::initializer_list<std::string_view> names) {
  return std::count(names.begin(), names.end(), member.name) != 0;
}

template <size_t Size>
void rename(std::array<char, Size>& text, const std::string& kind, Pseudonyms& names) {
  const std::string name = names.name(kind, {text.begin(), std::find(text.begin(), text.end(), '\0')});
  text = {};
  name.copy(text.data(), Size - 1);
}

template <class Slot, class Change>
void change_slots(std::string& body, const Change& change) {
  body.resize(body.size() / sizeof(Slot) * sizeof(Slot));
  for (size_t at = 0; at < body.size(); at += sizeof(Slot)) {
    Slot slot{};
    std::memcpy(&slot, &body[at], sizeof slot);
    change(slot);
    std::memcpy(&body[at], &slot, sizeof slot);
  }
}

uint64_t number_of(const Value& field, const read::StructType& type) { return field.member() - type.members.data(); }

}  // namespace

void Redactor::header(format::FileHeader& header) {
  rename(header.host, "host", names_);
  rename(header.boot_id, "boot", names_);
  format::Ending& ending = header.ending;
  ending.address = names_.address(ending.address);
  for (size_t i = 0; i < ending.frames.size(); ++i) {
    ending.frames[i] = i < ending.frame_count ? names_.address(ending.frames[i]) : 0;
  }
}

std::string Redactor::file_name(const read::Trace& trace) {
  const read::ProcessInfo& process = trace.process();
  std::string name = names_.name("host", process.host);
  if (process.rank) name += ".rank" + std::to_string(*process.rank);
  return name.append(".").append(std::to_string(process.pid)).append(format::kSuffix);
}

void Redactor::chunk(const read::Schema& schema, ChunkKind kind, std::string& body, size_t capacity) {
  if (kind == ChunkKind::Free) {
    body.clear();
  } else if (kind == ChunkKind::Queues) {
    change_slots<format::QueueSlot>(body, [&](format::QueueSlot& slot) {
      slot.last_empty_site = names_.address(slot.last_empty_site);
      slot.reserved3 = {};
      if (slot.object == 0) slot = {};
    });
  } else if (kind == ChunkKind::Threads) {
    change_slots<format::ThreadSlot>(body, [&](format::ThreadSlot& slot) {
      char* calls = reinterpret_cast<char*>(slot.open_calls.data());
      const size_t room = slot.open_calls.size();
      const std::string open = records(schema, {calls, std::min<size_t>(slot.open_size, room)}, room);
      slot.open_calls = {};
      slot.reserved = {};
      slot.open_size = open.copy(calls, room);
    });
  } else {
    body = records(schema, body, capacity);
  }
}

std::string Redactor::records(const read::Schema& schema, std::string_view bytes, size_t capacity) {
  std::string out;
  while (!bytes.empty()) {
    const size_t left = bytes.size();
    std::string record(read::take_record(bytes));
    if (!record.empty() && read::type_of(record) == format::kCallRecord) {
      record = call_record(schema, record, capacity - out.size() - bytes.size());
    } else if (!record.empty() && !redact_traffic(record, names_)) {
      record.clear();
    }
    // A record of size 0 lets the copy show the damage too.
    if (record.empty()) return out.append(std::min<size_t>(left, 4), '\0');
    out += record;
  }
  return out;
}

std::string Redactor::call_record(const read::Schema& schema, std::string_view record, size_t room) {
  const std::optional<read::CallParts> parts = read::split_call(record);
  if (!parts || parts->head.call >= schema.calls().size()) return "";
  format::CallRecord head = parts->head;
  const read::CallType& call = schema.calls()[head.call];
  head.site = names_.address(head.site);
  if (call.result_kind == Kind::Address) head.result = static_cast<int64_t>(names_.address(head.result));
  if (call.result_kind == Kind::Key) head.result = static_cast<int64_t>(names_.key(head.result));
  std::string args = fields(Value(*call.fields, parts->args), call);
  std::string evidence = fields(Value(schema.evidence(), parts->evidence), call);
  const auto size = [&] { return (sizeof head + args.size() + evidence.size() + 3) / 4 * 4; };
  // Only in a full chunk, where a pseudonym is longer than the name.
  for (std::string* part : {&evidence, &args}) {
    if (size() <= room) break;
    part->clear();
    head.flags |= format::kTruncated;
  }
  head.size = size();
  head.args_size = args.size();
  head.evidence_size = evidence.size();
  std::string out(reinterpret_cast<const char*>(&head), sizeof head);
  out.append(args).append(evidence).resize(head.size);
  return out;
}

std::string Redactor::fields(const Value& outermost, const read::CallType& call) {
  describe::WireBuilder out;
  bool has_program = false;
  outermost.each([&](const Value& value) {
    if (value.member()->name == "argv" && std::exchange(has_program, true)) return;
    field(value, number_of(value, *outermost.type()), call, out);
  });
  return out.bytes();
}

void Redactor::field(const Value& value, uint64_t number, const read::CallType& call, describe::WireBuilder& out) {
  const read::Member& member = *value.member();
  if (value.is_bare_pointer()) {
    member.kind >= Kind::String ? out.number(number, names_.address(value.address())) : out.text(number, "");
    return;
  }
  switch (member.kind) {
    case Kind::Int:
    case Kind::Enum: return out.number(number, format::zigzag(value.integer()));
    case Kind::Address: return out.number(number, names_.address(value.number()));
    case Kind::Key: {
      // A device uses only the low 24 bits of a PSN.
      const uint64_t unused = member.name.ends_with("psn") ? value.number() >> 24 << 24 : 0;
      return out.number(number, unused | names_.key(value.number() - unused));
    }
    case Kind::String: return out.text(number, text(member, value.bytes(), call));
    case Kind::Bytes:
      return out.text(number,
                      member.name == "build_id" ? std::string(value.bytes()) : std::string(value.bytes().size(), '\0'));
    case Kind::Gid: {
      const read::Gid gid = names_.gid(value.gid());
      return out.text(number, {reinterpret_cast<const char*>(gid.data()), gid.size()});
    }
    case Kind::SockAddr: return out.text(number, names_.socket_address(value.bytes()));
    case Kind::Struct:
      return out.nested(number, [&] {
        value.each([&](const Value& inner) { field(inner, number_of(inner, *value.type()), call, out); });
      });
    default: return out.number(number, member.name.ends_with("wr_id") ? names_.wr_id(value.number()) : value.number());
  }
}

std::string Redactor::text(const read::Member& member, std::string_view value, const read::CallType& call) {
  const std::string plain(value);
  const bool resolves = call.id == CallId::rdma_getaddrinfo || call.id == CallId::rdma_resolve_addrinfo;
  if (member.name == "node" && resolves) return names_.node(plain);
  if (member.name == "service" && value.find_first_not_of("0123456789") == std::string_view::npos)
    return std::string(value);
  if (member.name == "kernel") return plain.substr(0, plain.find_first_not_of("0123456789."));
  if (member.name == "environment" && value.starts_with("UCX_NET_DEVICES=")) return "UCX_NET_DEVICES=redacted";
  if (member.name == "argv") return names_.name("program", value);
  if (member.name == "netdev") return names_.name("net", value);
  if (is_any(member, {"path", "exe", "gpu_node"})) return names_.path(value);
  if (is_any(member, {"job", "run"})) return names_.name(member.name, value);
  // These name hardware, drivers and settings, and a diagnosis rests on them.
  if (is_any(member, {"name", "device", "dev_name", "node", "driver", "fw_ver", "permissions", "call", "inject",
                      "environment"})) {
    return names_.without_guids(value);
  }
  return names_.name("text", value);
}

}  // namespace rdmatrace::pack
