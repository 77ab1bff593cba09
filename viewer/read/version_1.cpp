#include "viewer/read/version_1.hpp"

#include <algorithm>

namespace rdmatrace::read::version_1 {
namespace {

using format::Privacy;

constexpr std::pair<std::string_view, Privacy> kNamedFields[] = {{"wr_id", Privacy::WrId},
                                                                 {"recv_wr_id", Privacy::WrId},
                                                                 {"rq_psn", Privacy::Psn},
                                                                 {"sq_psn", Privacy::Psn},
                                                                 {"path", Privacy::Path},
                                                                 {"exe", Privacy::Path},
                                                                 {"gpu_node", Privacy::Path},
                                                                 {"service", Privacy::Service},
                                                                 {"kernel", Privacy::KernelRelease},
                                                                 {"environment", Privacy::Variable},
                                                                 {"argv", Privacy::CommandLine},
                                                                 {"netdev", Privacy::NetDevice},
                                                                 {"job", Privacy::Label},
                                                                 {"run", Privacy::Label},
                                                                 {"name", Privacy::Public},
                                                                 {"device", Privacy::Public},
                                                                 {"dev_name", Privacy::Public},
                                                                 {"node", Privacy::Public},
                                                                 {"driver", Privacy::Public},
                                                                 {"fw_ver", Privacy::Public},
                                                                 {"permissions", Privacy::Public},
                                                                 {"call", Privacy::Public},
                                                                 {"inject", Privacy::Public},
                                                                 {"build_id", Privacy::Public},
                                                                 {"arg", Privacy::Secret}};

Privacy privacy_of(const Member& member) {
  for (const auto& [name, privacy] : kNamedFields) {
    if (member.name == name) return privacy;
  }
  // Every other plain number of version 1 is a size, a count, an index or a mask.
  return format::is_numeric(member.kind) ? Privacy::Public : Privacy::Secret;
}

}  // namespace

Shape shape_of(size_t index) {
  // Each shape, after the index of its last call.
  constexpr std::pair<size_t, Shape> kRuns[] = {
      {0, Shape::SendChain}, {3, Shape::ReceiveChain}, {4, Shape::Poll},       {6, Shape::ExtendedPoll},
      {7, Shape::HeadOnly},  {8, Shape::BatchStart},   {9, Shape::BatchAbort}, {10, Shape::BatchPost},
      {23, Shape::Request},  {24, Shape::UdAddress},   {25, Shape::XrcSrqn},   {27, Shape::InlineData},
      {29, Shape::Sges}};
  for (const auto& [last, shape] : kRuns) {
    if (index <= last) return shape;
  }
  return Shape::None;
}

void set_privacy(StructType& type) {
  // Beside `service`, as in rdma_getaddrinfo, `node` is a host. Elsewhere it is a device's node.
  const bool resolves = std::ranges::any_of(type.members, [](const Member& one) { return one.name == "service"; });
  for (Member& member : type.members)
    member.privacy = resolves && member.name == "node" ? Privacy::Host : privacy_of(member);
}

}  // namespace rdmatrace::read::version_1
