#include "tracer/record/calls/registration.hpp"

#include <infiniband/mlx5dv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tracer/api/newer.hpp"
#include "tracer/record/runtime/probe.hpp"

namespace rdmatrace::record {

Registration registration_of(const CallFrame& frame) {
  using api::Role;
  Registration asked;
  if (api::id_of(*frame.call) == api::CallId::ibv_reg_mr_ex) {
    const auto* attr = reinterpret_cast<const api::newer::MrInitAttr*>(frame.words[1]);
    if (!is_readable(attr, sizeof *attr)) return asked;
    if ((attr->comp_mask & api::newer::IBV_REG_MR_MASK_ADDR) != 0)
      asked.start = reinterpret_cast<uintptr_t>(attr->addr);
    if ((attr->comp_mask & api::newer::IBV_REG_MR_MASK_FD) != 0) asked.dmabuf_fd = attr->fd;
    asked.length = attr->length;
    asked.access = attr->access;
    return asked;
  }
  if (api::id_of(*frame.call) == api::CallId::mlx5dv_devx_umem_reg_ex) {
    const auto* attr = reinterpret_cast<const mlx5dv_devx_umem_in*>(frame.words[1]);
    if (!is_readable(attr, sizeof *attr)) return asked;
    if ((attr->comp_mask & MLX5DV_UMEM_MASK_DMABUF) != 0)
      return {std::nullopt, attr->size, attr->access, attr->dmabuf_fd};
    return {reinterpret_cast<uintptr_t>(attr->addr), attr->size, attr->access, std::nullopt};
  }
  asked.start = frame.call->argument(Role::RangeStart, frame.words);
  asked.length = frame.call->argument(Role::RangeLength, frame.words).value_or(0);
  asked.access = frame.call->argument(Role::Access, frame.words).value_or(0);
  if (const std::optional<uint64_t> fd = frame.call->argument(Role::DmabufFd, frame.words))
    asked.dmabuf_fd = static_cast<int>(*fd);
  return asked;
}

bool is_device_memory(const Registration& registered) {
  if (!registered.start || registered.length == 0 || (registered.access & IBV_ACCESS_ON_DEMAND) != 0) return false;
  if (!may_make_system_calls()) return false;
  // MADV_POPULATE_READ does nothing to a page that is pinned. It gives EINVAL for a mapping with no access, which is
  // how a GPU's runtime reserves its addresses, and for one of a device's registers or BAR. UCX hooks libc's madvise.
  constexpr int kPopulateRead = 22;
  const uint64_t page = *registered.start / getpagesize() * getpagesize();
  if (syscall(SYS_madvise, page, 1, kPopulateRead) == 0 || errno != EINVAL) return false;
  // Before Linux 5.14 the advice itself is invalid, even for no bytes.
  return syscall(SYS_madvise, page, 0, kPopulateRead) == 0 || !is_readable(*registered.start);
}

}  // namespace rdmatrace::record
