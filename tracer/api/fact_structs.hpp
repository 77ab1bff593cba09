// The tables of facts.hpp.
#pragma once

#include "tracer/api/facts.hpp"
#include "tracer/api/verbs_structs.hpp"

namespace rdmatrace::api {

#define IF_SET(member) MEMBER(member).when(QUERY(s.member != nullptr))
#define LIST(type, member) field<type>(#member, offsetof(Self, member)).pointer().times(QUERY(s.member.count))
#define STRINGS(member) field<const char*>(#member, offsetof(Self, member)).pointers(QUERY(s.member.count))
#define ADOPTED(member, table) MEMBER(member).address().of(table).when(QUERY(s.member != nullptr))

RDMATRACE_STRUCT(kProcessFact, ProcessFact, MEMBER(rank), MEMBER(world_size), MEMBER(ppid), MEMBER(uid), MEMBER(forked),
                 MEMBER(signals), IF_SET(kernel), IF_SET(job), IF_SET(run), IF_SET(inject), IF_SET(exe),
                 STRINGS(environment), STRINGS(argv));
RDMATRACE_STRUCT(kModuleFact, ModuleFact, MEMBER(bias).address(), MEMBER(start).address(), MEMBER(end).address(),
                 field<uint8_t[1]>("build_id", offsetof(Self, build_id)).pointer().with([](Field& f) {
                   f.count = QUERY(s.build_id.count);
                 }),
                 MEMBER(path));
RDMATRACE_STRUCT(kDeviceFact, DeviceFact, MEMBER(context), MEMBER(name), IF_SET(attr).of(kDeviceAttr));
RDMATRACE_STRUCT(kCounter, Counter, MEMBER(name), MEMBER(value));
RDMATRACE_STRUCT(kGid, Gid, MEMBER(index), MEMBER(type).one_of(kGidType).when(QUERY(s.type >= 0)), MEMBER(gid),
                 MEMBER(netdev));
RDMATRACE_STRUCT(kPortFact, PortFact, MEMBER(context), MEMBER(port_num), MEMBER(attr).of(kShortPortAttr),
                 MEMBER(all_gids), LIST(Gid, gids).of(kGid), LIST(Counter, counters).of(kCounter));
RDMATRACE_STRUCT(kAdoptedFact, AdoptedFact, ADOPTED(context, kContextObject), ADOPTED(pd, kPdObject),
                 ADOPTED(mr, kMrObject), ADOPTED(cq, kCqObject), ADOPTED(qp, kQpObject), ADOPTED(srq, kSrqObject),
                 ADOPTED(wq, kWqObject));
RDMATRACE_STRUCT(kIncidentFact, IncidentFact, MEMBER(call), MEMBER(error), MEMBER(status).one_of(kWcStatus));

RDMATRACE_STRUCT(kLimits, Limits, MEMBER(nofile), MEMBER(memlock), MEMBER(pinned_bytes), MEMBER(euid), MEMBER(egid),
                 MEMBER(cap_ipc_lock));
RDMATRACE_STRUCT(kRegion, Region, MEMBER(start).address(), MEMBER(end).address(), MEMBER(permissions), MEMBER(path));
RDMATRACE_STRUCT(kMemory, Memory, LIST(Region, regions).of(kRegion), IF_SET(gpu_node), MEMBER(peer_memory));
RDMATRACE_STRUCT(kNode, Node, MEMBER(exists), MEMBER(mode), MEMBER(uid), MEMBER(gid));
RDMATRACE_STRUCT(kKernelDevice, KernelDevice, MEMBER(name), MEMBER(node), MEMBER(driver), MEMBER(node_exists));
RDMATRACE_STRUCT(kTotals, Totals, LIST(uint64_t, counters), MEMBER(last_empty_ticks));
RDMATRACE_STRUCT(kEvidence, Evidence, IF_SET(totals).of(kTotals), IF_SET(limits).of(kLimits), IF_SET(node).of(kNode),
                 LIST(uint64_t, stack).address(), IF_SET(memory).of(kMemory),
                 LIST(KernelDevice, kernel_devices).of(kKernelDevice));

#undef IF_SET
#undef LIST
#undef STRINGS
#undef ADOPTED

}  // namespace rdmatrace::api
