// The errnos that RDMA calls give. Numbers are Linux's, and the texts glibc's.
#include "viewer/glossary/topics.hpp"

namespace rdmatrace::glossary {
namespace {

constexpr Term kErrnos[] = {
    {Topic::Errno, "EPERM", 1, "Operation not permitted",
     "The call needs a privilege: raw packet QPs and flow rules need CAP_NET_RAW, and ibv_reg_mr gives it when the "
     "locked-memory limit is 0. From a synchronous rdma_cm call it often has nothing to do with permissions: librdmacm "
     "reports a local failure as an event with status -1, then reads that as errno 1.",
     "For an rdma_* call, look at the nested call that failed. Otherwise check `ulimit -l` and the capabilities of the "
     "process."},
    {Topic::Errno, "ENOENT", 2, "No such file or directory",
     "From ibv_start_poll and ibv_next_poll it only means that the CQ is empty. When a device is opened, it can hide a "
     "permission error: the library retries under /dev/char, and reports that second failure.",
     "Check that /dev/infiniband/uverbs* and /dev/infiniband/rdma_cm exist, and that this user may read and write "
     "them."},
    {Topic::Errno, "EINTR", 4, "Interrupted system call",
     "A signal handler ran while the thread waited for a completion, async or CM event. Nothing is wrong with the "
     "connection.",
     "Call again, or install the handler with SA_RESTART."},
    {Topic::Errno, "EIO", 5, "Input/output error",
     "The device or its driver no longer serves this context, as after a reset, a firmware fault or removal. Some "
     "drivers also use it for any failed firmware command.",
     "Read the kernel log, and look for IBV_EVENT_DEVICE_FATAL. The device must be opened again."},
    {Topic::Errno, "ENXIO", 6, "No such device or address",
     "The device node has no driver behind it, or the driver cannot find the device or address that the call names.",
     "Check that the driver is loaded, and in a container that the node's numbers still match the host's."},
    {Topic::Errno, "E2BIG", 7, "Argument list too long",
     "The library passed a command with fields that this kernel does not know, or a list longer than the driver takes.",
     "Compare the versions of the kernel and rdma-core, and leave newer attributes unset."},
    {Topic::Errno, "EBADF", 9, "Bad file descriptor",
     "A descriptor given to the call, or held by the library, is not open. Programs also provoke it on purpose, by "
     "registering a dma-buf with descriptor -1 to see whether the call is supported.",
     "Unless it is that probe, look for code that closes every descriptor, or for a channel used after it was "
     "destroyed."},
    {Topic::Errno, "EAGAIN", 11, "Resource temporarily unavailable",
     "A non-blocking channel has no event yet. That is routine: nothing has failed.",
     "Wait for the channel's descriptor with poll or epoll, then call again."},
    {Topic::Errno, "ENOMEM", 12, "Cannot allocate memory",
     "It rarely means that the host is out of memory. From a post it means that the queue is full; on mlx5 also that "
     "the QP has not reached RTS, or that the request has too many SGEs. From ibv_reg_mr or "
     "a constructor it usually means that the locked-memory limit was reached, or that the device has no more objects "
     "of that kind. librdmacm also reports it in place of other errors, such as EMFILE and EACCES.",
     "For a post, poll completions before posting more. For a registration, check `ulimit -l`. For an rdma_* call, "
     "look at the nested call that failed."},
    {Topic::Errno, "EACCES", 13, "Permission denied",
     "This user may not open the device node, a security module refused the call, or rdma_bind_addr asked for a port "
     "below 1024 without CAP_NET_BIND_SERVICE.",
     "Check the mode and owner of /dev/infiniband/*, the container's device rules, and the port number."},
    {Topic::Errno, "EFAULT", 14, "Bad address",
     "The kernel could not pin the memory: part of the range is unmapped, is read-only while write access was asked "
     "for, or belongs to a GPU or another device.",
     "Check the address, the length and the access flags. Register GPU memory with ibv_reg_dmabuf_mr, or load the "
     "vendor's peer-memory module."},
    {Topic::Errno, "EBUSY", 16, "Device or resource busy",
     "Another object still uses the one being destroyed: a PD has QPs, MRs or AHs, a CQ or SRQ has QPs, an MR has "
     "bound windows, a channel has CQs, or a QP is in a multicast group.",
     "Destroy objects in the reverse order of their creation."},
    {Topic::Errno, "EEXIST", 17, "File exists",
     "The object exists already, such as an XRC domain opened with O_EXCL or an identical flow rule.",
     "Use the existing object, or remove it first."},
    {Topic::Errno, "ENODEV", 19, "No such device",
     "No RDMA device was found, or none owns the address given to rdma_cm. librdmacm also reports it for any failure "
     "to list or open devices.",
     "Run `ibv_devices` and `rdma link` as the same user and in the same container. Check that the address is on an "
     "interface that has an RDMA device."},
    {Topic::Errno, "EINVAL", 22, "Invalid argument",
     "An argument was refused, and the kernel does not say which. Usual causes: an attribute above a device limit, a "
     "mask that does not fit the QP transition, no GRH on RoCE, a bad GID index, access flags that do not go together, "
     "or a post in the wrong state.",
     "`rdmatrace diagnose` checks the arguments against the device's limits and the object's state. `ibv_devinfo -v` "
     "lists the limits."},
    {Topic::Errno, "ENFILE", 23, "Too many open files in system",
     "The whole system is out of open files. Each context and each channel needs some.",
     "Compare /proc/sys/fs/file-nr with fs.file-max."},
    {Topic::Errno, "EMFILE", 24, "Too many open files",
     "The process is out of file descriptors. A context takes two, and each completion or event channel one. An "
     "rdma_cm id made with no channel gets one of its own.",
     "Raise `ulimit -n`, share one channel among ids, and look for objects that are never destroyed."},
    {Topic::Errno, "ENOTTY", 25, "Inappropriate ioctl for device",
     "The kernel has no ioctl interface for verbs. libibverbs then falls back on write commands, so the value is "
     "usually only left over in errno.",
     "Ignore it unless the call itself failed with it."},
    {Topic::Errno, "ENOSPC", 28, "No space left on device",
     "In RDMA this is not about a disk. ibv_open_device leaves it in errno after a harmless probe, and perror prints "
     "it later for any call that returns its error without setting errno. Some providers also return it from "
     "ibv_wr_complete for a full send queue or an oversized request.",
     "Print strerror of the call's return value in place of errno."},
    {Topic::Errno, "ERANGE", 34, "Numerical result out of range",
     "A value lies outside what the driver accepts for that attribute.",
     "Compare the attributes with `ibv_devinfo -v`."},
    {Topic::Errno, "ENOSYS", 38, "Function not implemented",
     "From ibv_get_device_list: the kernel's verbs interface was not found in sysfs, for whatever reason. From other "
     "verbs, old libraries use it for an operation that the provider lacks.",
     "Load ib_uverbs, and check that /sys/class/infiniband_verbs can be seen from the process."},
    {Topic::Errno, "ENODATA", 61, "No data available",
     "The GID table has no entry at that index. librdmacm also reports it when the kernel took only part of a command.",
     "List the table with `ibv_devinfo -v`, and choose a filled index. Indexes change when addresses are added or "
     "removed."},
    {Topic::Errno, "EPROTO", 71, "Protocol error",
     "A reply broke the protocol: a malformed iWARP connection set-up, or a message that the driver could not read.",
     "Check that the port belongs to an RDMA service of the same transport."},
    {Topic::Errno, "EOVERFLOW", 75, "Value too large for defined data type",
     "A length or an address does not fit the field or the arithmetic that must hold it.",
     "Look for a negative length, or a range that wraps around."},
    {Topic::Errno, "EPROTONOSUPPORT", 93, "Protocol not supported",
     "The kernel does not know this ioctl method or attribute. libibverbs usually falls back on an older command, and "
     "leaves the value in errno.",
     "Ignore it unless the call itself failed with it; then the feature needs a newer kernel."},
    {Topic::Errno, "EOPNOTSUPP", 95, "Operation not supported",
     "The device, its provider or the kernel lacks the operation, or one of the flags asked for. Portable programs "
     "probe for features in this way.",
     "Check the capability with ibv_query_device_ex, and fall back on the classic call."},
    {Topic::Errno, "EAFNOSUPPORT", 97, "Address family not supported by protocol",
     "rdma_cm was given an address family that it cannot use.",
     "Set sa_family to AF_INET, AF_INET6 or AF_IB, and use the same family for source and destination."},
    {Topic::Errno, "EADDRINUSE", 98, "Address already in use",
     "Another rdma_cm id is bound to that address and port. On iWARP, TCP sockets share the same ports.",
     "Find the owner with `rdma resource show cm_id`, or use another port."},
    {Topic::Errno, "EADDRNOTAVAIL", 99, "Cannot assign requested address",
     "The source address is not one of this host's, or no free port is left for it.",
     "Bind to an address of an RDMA interface, or to the wildcard address."},
    {Topic::Errno, "ENETDOWN", 100, "Network is down",
     "The network interface or port that the address belongs to is down.", "Check `rdma link` and `ip link`."},
    {Topic::Errno, "ENETUNREACH", 101, "Network is unreachable",
     "There is no route to the destination. On RoCE, ibv_modify_qp and ibv_create_ah give it too, since they look up "
     "the route to the destination GID. It also appears when one GID is IPv4 and the other IPv6.",
     "Check `ip route get` for the peer from the interface of the source GID, and that both ends use the same kind of "
     "GID."},
    {Topic::Errno, "ENETRESET", 102, "Network dropped connection on reset",
     "The connection was dropped because the device was reset or its address changed.",
     "Look for device events and the kernel log, then connect again."},
    {Topic::Errno, "ECONNABORTED", 103, "Software caused connection abort",
     "The connection was given up on this side before it was established.",
     "Look at the CM events before it, and at any local call that failed."},
    {Topic::Errno, "ECONNRESET", 104, "Connection reset by peer",
     "The peer closed the connection abruptly, or went away during set-up. Mostly seen on iWARP and rsockets.",
     "Look at the peer's trace or log for the first failure."},
    {Topic::Errno, "ENOBUFS", 105, "No buffer space available",
     "The driver has no room for another request or table entry.",
     "Let outstanding work complete, or free objects, then try again."},
    {Topic::Errno, "EISCONN", 106, "Transport endpoint is already connected",
     "The id is connected already. From rdma_notify it is harmless: the connection was established first.",
     "Ignore it from rdma_notify. Otherwise use a new id for each connection."},
    {Topic::Errno, "ENOTCONN", 107, "Transport endpoint is not connected",
     "The id or rsocket is not connected, or no longer is.",
     "Wait for RDMA_CM_EVENT_ESTABLISHED, and check for an earlier disconnect."},
    {Topic::Errno, "ETIMEDOUT", 110, "Connection timed out",
     "Nobody answered. From ibv_modify_qp or ibv_create_ah on RoCE, the neighbour lookup for the destination GID "
     "failed. From rdma_cm, address resolution, route resolution or the connection request ran out of time.",
     "Ping the peer's address from the interface of the source GID. Check the GID index, the VLAN, and on InfiniBand "
     "the subnet manager."},
    {Topic::Errno, "ECONNREFUSED", 111, "Connection refused",
     "The connection request was rejected. A synchronous rdma_connect reports every reject reason in this way; the "
     "reason itself is the status of the event.",
     "Read id->event->status: 8 means that nothing listens there, and 28 that the peer's program refused."},
    {Topic::Errno, "EHOSTUNREACH", 113, "No route to host",
     "The destination could not be resolved to a link-layer address or a path.",
     "Check that the peer is up, and can be reached through the RDMA interface and not only through another."},
    {Topic::Errno, "EREMOTEIO", 121, "Remote I/O error",
     "The device's firmware refused a command. Despite the text, the peer is not involved.",
     "The kernel log has the command and the vendor's syndrome."},
};

}  // namespace

std::span<const Term> errnos() { return kErrnos; }

}  // namespace rdmatrace::glossary
