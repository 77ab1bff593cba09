// The settings of communication libraries, and of the kernel, that fixes name.
#include "viewer/glossary/vocabulary.hpp"

namespace rdmatrace::glossary {
namespace {

constexpr Entry kSettings[] = {
    {"NCCL_IB_GID_INDEX",
     "The GID index that NCCL uses on RoCE, for every port. Since version 2.21 NCCL chooses one itself if this is "
     "unset.",
     "Leave it unset if you can. Otherwise give the index of the routed RoCE v2 address, which may differ between "
     "hosts."},
    {"NCCL_IB_ROCE_VERSION_NUM, NCCL_IB_ADDR_FAMILY, NCCL_IB_ADDR_RANGE",
     "The RoCE version, address family and network by which NCCL chooses a GID when NCCL_IB_GID_INDEX is unset."},
    {"NCCL_IB_TIMEOUT",
     "The timeout attribute of NCCL's QPs. It is an exponent: 20 is 4.3 s for each try, and each step doubles that.",
     "Raise it only if the peer was alive when the retries ran out."},
    {"NCCL_IB_RETRY_CNT", "The retry_cnt of NCCL's QPs. The default, 7, is also the largest."},
    {"NCCL_IB_HCA",
     "The devices and ports that NCCL may use, such as mlx5_0:1. A leading ^ excludes them, and a leading = asks for "
     "exact names."},
    {"NCCL_IB_DISABLE", "With 1, NCCL uses TCP sockets in place of RDMA."},
    {"NCCL_IB_TC, NCCL_IB_SL",
     "The traffic class and service level of NCCL's packets. They must select the priority that the network keeps "
     "lossless."},
    {"NCCL_IB_QPS_PER_CONNECTION", "How many QPs NCCL spreads each connection over."},
    {"NCCL_NET_GDR_LEVEL",
     "How far apart a GPU and a card may be for the card to reach GPU memory directly. With LOC or 0, data goes "
     "through host "
     "memory."},
    {"NCCL_DMABUF_ENABLE",
     "With 0, NCCL registers GPU memory by address, through a peer-memory module, and not as a dma-buf."},
    {"NCCL_SOCKET_IFNAME", "The interfaces for the TCP sockets over which NCCL sets up its connections."},
    {"NCCL_DEBUG", "How much NCCL prints. WARN gives its errors, and INFO also the devices that it chose."},
    {"UCX_TLS",
     "The transports that UCX may use. With rc_v,sm,self it uses plain verbs, whose traffic is traced. With rc_x or "
     "dc_x it drives an mlx5 card itself, and the traffic is not seen. Add cuda for GPU memory."},
    {"UCX_NET_DEVICES", "The devices and ports that UCX may use, such as mlx5_0:1."},
    {"UCX_IB_GID_INDEX", "The GID index that UCX uses on RoCE. By default it chooses one itself."},
    {"UCX_RC_TIMEOUT, UCX_RC_RETRY_COUNT", "The timeout of UCX's RC QPs, as a time such as 1s, and their retry_cnt."},
    {"UCX_RC_RNR_TIMEOUT", "The min_rnr_timer of UCX's RC QPs, as a time such as 1ms."},
    {"UCX_IB_PATH_MTU",
     "The path_mtu of UCX's QPs, in bytes from 512 to 4096. By default it is the port's active MTU."},
    {"UCX_IB_TX_MIN_INLINE", "The least max_inline_data that UCX asks for."},
    {"UCX_UD_TIMEOUT", "How long UCX waits for a peer to acknowledge datagrams before it gives that peer up."},
    {"UCX_UD_VERBS_ETH_DGID_CHECK",
     "With n, UCX does not compare the destination GID of each datagram with its own. Older versions need that on "
     "Soft-RoCE; see `rdmatrace explain sl`."},
    {"UCX_RC_VERBS_RX_QUEUE_LEN, UCX_UD_VERBS_RX_QUEUE_LEN, UCX_RC_TX_QUEUE_LEN, UCX_IB_RX_QUEUE_LEN, "
     "UCX_IB_TX_QUEUE_LEN",
     "The depths of UCX's receive and send queues. Shorter ones pin less memory."},
    {"UCX_RC_TX_CQ_LEN", "The size of the CQ for the sends of UCX's RC transports."},
    {"UCX_IB_GPU_DIRECT_RDMA",
     "With no, UCX copies GPU memory through host memory, and the card never reaches the GPU."},
    {"FI_UNIVERSE_SIZE",
     "The number of peers that libfabric prepares for. Its rxm provider sizes CQs by it, and the default can be more "
     "than a device's max_cqe.",
     "Set it to the number of ranks."},
    {"FI_VERBS_GID_IDX",
     "The GID index of the datagram endpoints of libfabric's verbs provider. Connected ones get theirs from the "
     "address of FI_VERBS_IFACE."},
    {"FI_VERBS_IFACE", "The network interface whose device libfabric's verbs provider uses."},
    {"FI_VERBS_TX_SIZE, FI_VERBS_RX_SIZE", "The depths of the send and receive queues of libfabric's verbs provider."},
    {"FI_OFI_RXM_MSG_TX_SIZE, FI_OFI_RXM_MSG_RX_SIZE",
     "The same depths under libfabric's rxm provider, as MPI uses it. They replace FI_VERBS_TX_SIZE and "
     "FI_VERBS_RX_SIZE."},
    {"FI_VERBS_MIN_RNR_TIMER", "The min_rnr_timer of the QPs of libfabric's verbs provider."},
    {"FI_VERBS_INLINE_SIZE", "The max_inline_data that libfabric's verbs provider asks for."},
    {"FI_EFA_USE_DATA_PATH_DIRECT",
     "With 0, libfabric's efa provider posts and polls through the verbs, whose traffic is traced."},
    {"OMPI_MCA_btl_openib_gid_index", "The GID index that Open MPI's openib component uses."},
    {"OMPI_MCA_btl_openib_if_include", "The devices and ports that Open MPI's openib component may use."},
    {"OMPI_MCA_btl_openib_ib_timeout", "The timeout of the QPs of Open MPI's openib component, as an exponent."},
    {"OMPI_MCA_btl_openib_cq_size", "The size of the CQs of Open MPI's openib component."},
    {"OMPI_MCA_btl_openib_receive_queues",
     "The kinds, buffer sizes and depths of the receive queues of Open MPI's openib component."},
    {"FI_PROVIDER", "The providers that libfabric may use, such as verbs or tcp."},
    {"RDMAV_FORK_SAFE, IBV_FORK_SAFE",
     "Makes libibverbs keep registered memory out of forked children, as ibv_fork_init does. Kernels since 5.12 do not "
     "need it."},
    {"max_map_count, vm.max_map_count",
     "The sysctl that limits the mappings of a process, to 65530 by default. After ibv_fork_init, each registration "
     "can add two."},
    {"accept_local",
     "The sysctl net.ipv4.conf.INTERFACE.accept_local. Unless it is 1, Linux ignores packets that come from one of its "
     "own addresses, so two ports of one host cannot reach each other."},
};

}  // namespace

std::span<const Entry> settings() { return kSettings; }

}  // namespace rdmatrace::glossary
