// A protection error on memory whose key, range and rights are all in order. These rules run after those that look for
// such faults.
#include "viewer/rules/requests/failed_request.hpp"

namespace rdmatrace::rules {
namespace {

using model::Backing;
using model::Region;

bool is_on_a_gpu(const Region& region) {
  return region.backing == Backing::Dmabuf || region.backing == Backing::PeerDevice;
}

/// The region of that key, if enough is known of it for a fault to have been found.
const Region* checked_region(const Qp& qp, uint32_t key, bool is_remote, Time time) {
  const Region* region = qp.process->region(qp.context, key, is_remote, time);
  const bool is_known = region != nullptr && region->is_described && region->life.includes(time) &&
                        qp.process->same_domain(region->pd, qp.pd) == true;
  return is_known ? region : nullptr;
}

/// Null unless every SGE was checked. Of several regions, a GPU's is the one to suspect.
const Region* local_region(const FailedRequest& failed) {
  const Work& work = *failed.work;
  const Region* suspect = nullptr;
  for (const read::Sge& sge : work.sges()) {
    const Region* region = checked_region(failed.qp, sge.lkey, false, work.posted.time);
    if (region == nullptr || sge.length == 0) return nullptr;
    if (suspect == nullptr || is_on_a_gpu(*region)) suspect = region;
  }
  return work.has_length() && (work.request.send_flags & IBV_SEND_INLINE) == 0 ? suspect : nullptr;
}

Finding on_a_gpu(const FailedRequest& failed, const Process& owner, const Region& region) {
  Finding finding{
      .rule = Rule::GpuDirect,
      .reason =
          fmt::format("the card on {} could not reach GPU memory that was registered correctly", host_text(owner)),
      .cause = "the key, the range and the rights are in order, so most likely PCIe ACS or the IOMMU stops the card",
      .evidence = {region.backing == Backing::Dmabuf ? "it is a dma-buf"
                                                     : "it is a device's memory, given by its address"},
      .likely = true,
      .culprits = Processes{&owner}};
  finding.fix += setting_text(*failed.qp.process, failed.work->posted.site, Setting::GpuDirect);
  if (region.backing == Backing::PeerDevice && region.has_peer_memory_module)
    finding.evidence.emplace_back(*region.has_peer_memory_module ? "a peer-memory module is loaded"
                                                                 : "no peer-memory module that we know is loaded");
  return finding;
}

Finding in_host_memory(const Process& owner, const Region& region, bool is_remote) {
  return {Rule::Unexplained,
          fmt::format("{} was checked and is valid, and the trace does not show why the device refused it",
                      is_remote ? "the remote buffer" : "its buffer"),
          fmt::format("{} {} was alive and in the QP's PD, covers the range, and has the rights that it needs",
                      is_remote ? "rkey" : "lkey", hex_text(is_remote ? region.rkey : region.lkey)),
          (region.access & IBV_ACCESS_ON_DEMAND) != 0
              ? "the MR is on demand, so check that its pages were still mapped, with those rights"
              : fmt::format("look in the kernel's log of {} for faults of the IOMMU or of PCIe", host_text(owner))};
}

}  // namespace

Verdict valid_buffer_refused(const Context& context, const FailedRequest& failed) {
  const Work* work = failed.work;
  if (work == nullptr) return std::nullopt;
  // A card that cannot reach the memory of an incoming read or write reports an operational error.
  const bool is_remote = failed.is_any({IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR}) && failed.peer() != nullptr &&
                         !work->is_receive && format::has_remote_buffer(work->request.opcode) &&
                         work->request.length != 0;
  const Qp& owner = is_remote ? *failed.peer() : failed.qp;
  const Region* region = is_remote ? checked_region(owner, work->request.rkey, true, failed.noticed_at_peer())
                         : failed.is_any({IBV_WC_LOC_PROT_ERR}) ? local_region(failed)
                                                                : nullptr;
  if (region == nullptr || (!is_on_a_gpu(*region) && failed.is_any({IBV_WC_REM_OP_ERR}))) return std::nullopt;
  Finding finding = is_on_a_gpu(*region) ? on_a_gpu(failed, *owner.process, *region)
                                         : in_host_memory(*owner.process, *region, is_remote);
  finding.evidence.push_back(fmt::format("{} has {}, and was registered {}", object_name(region->id),
                                         bytes_text(region->length),
                                         context.when_and_where(*owner.process, region->life.made)));
  if (is_remote) finding.evidence.push_back("it was sent to " + qp_text(owner, failed.qp));
  return finding;
}

}  // namespace rdmatrace::rules
