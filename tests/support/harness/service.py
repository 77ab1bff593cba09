"""Builds the traces of rdma_cm connections, one end at a time."""

import ipaddress
import socket
import struct
import types

from .trace_writer import EPOCH_NS, TRAFFIC

SERVER, PORT = "192.0.2.1", 6379
CHANNEL = 1 << 5 | 10  # cm_channel#1, which each process is taken to have.


def sockaddr(address, port):
    parsed = ipaddress.ip_address(address)
    if parsed.version == 4:
        return struct.pack("<H", socket.AF_INET) + struct.pack(">H4s8x", port, parsed.packed)
    return struct.pack("<H", socket.AF_INET6) + struct.pack(">H4x16s4x", port, parsed.packed)


def wall_time(job):
    """The job's clock now, in seconds since the epoch."""
    return (EPOCH_NS + job.now) / 1e9


class Server:
    def __init__(self, job, **options):
        self.process = job.process(**options)
        self._listener = self.process.make("id", "rdma_create_id")
        self.process.call("rdma_listen", self._listener, object={"src_addr": sockaddr(SERVER, PORT)})

    def request(self, address="198.51.100.7", port=40000):
        """A client asks for a connection, which is not yet answered."""
        ends = {"src_addr": sockaddr(SERVER, PORT), "dst_addr": sockaddr(address, port)}
        event = {"event": "RDMA_CM_EVENT_CONNECT_REQUEST", "listen_id": self._listener}
        made = self.process.make("id", "rdma_get_cm_event", channel=CHANNEL, event=event, object=ends | {"verbs": self.process.context})
        return Connection(self.process, made, ends, address)

    def accept(self, *peer, requests=3):
        """A client connects, and is given replies to some requests."""
        connection = self.request(*peer)
        connection.open("rdma_accept")
        connection.serve(requests)
        return connection


def begin_connecting(process, address="198.51.100.7", port=40000, server=SERVER):
    """By default from the address that `Server.request` takes."""
    ends = {"src_addr": sockaddr(address, port), "dst_addr": sockaddr(server, PORT)}
    made = process.make("id", "rdma_create_id", channel=CHANNEL)
    process.call("rdma_resolve_addr", made, dst_addr=ends["dst_addr"])
    return Connection(process, made, ends, server)


def connect(process, requests=3):
    """Connects to the server, and gets replies to some requests."""
    connection = begin_connecting(process)
    connection.open("rdma_connect")
    for _ in range(requests):
        connection.send()
        connection.receive()
    return connection


def join(server, client, address, port=40000):
    """Connects a traced client, and serves three requests. Returns the server's end and the client's."""
    asking, serving = begin_connecting(client, address, port), server.request(address, port)
    for end in asking, serving:
        end.make_qp()
    for end, other, call in (asking, serving, "rdma_connect"), (serving, asking, "rdma_accept"):
        end.connect_qp(other.qp, call)
    for end in asking, serving:
        end.event("ESTABLISHED")
    for _ in range(3):
        asking.send()
        serving.serve(1)
        asking.receive()
    return serving, asking


class Connection:
    def __init__(self, process, cm_id, ends, peer_address):
        self.process = process
        self.id = cm_id
        self.qp = None
        self._object = ends | {"verbs": process.context, "port_num": 1}
        address = ipaddress.ip_address(peer_address)
        gid = (address if address.version == 6 else ipaddress.IPv6Address(f"::ffff:{address}")).packed
        self._peer = types.SimpleNamespace(qp_num=0x77, process=types.SimpleNamespace(gid=gid, mr=1))

    def open(self, call, event="ESTABLISHED", status=0):
        self.make_qp()
        self.connect_qp(self._peer, call)
        if event:
            self.event(event, status)

    def make_qp(self):
        self.qp = self.process.qp()
        self._object["qp"] = self.qp.id
        self.process.call("rdma_create_qp", self.id, object=self._object)

    def connect_qp(self, peer, call):
        self.qp.connect(peer)
        self.qp.receive()
        self.process.call(call, self.id)

    def block_in(self, function, **args):
        site, subject = self.process.site(function), args.get("channel", self.id)
        self.process.trace.call_that_hangs(self.process.job.tick(), function, args, subject, site=site)

    def event(self, name, status=0):
        event = {"event": f"RDMA_CM_EVENT_{name}", "status": status}
        self.process.call("rdma_get_cm_event", self.id, channel=CHANNEL, event=event, object=self._object)

    def send(self):
        self.qp.send()
        self.qp.complete_send()

    def receive(self):
        self.qp.complete_receive(byte_len=100)
        self.qp.receive()

    def serve(self, requests):
        for _ in range(requests):
            self.receive()
            self.send()

    def send_and_wait_in_epoll(self):
        """Takes the send's event, arms the CQ again, and only then polls, as event loops do."""
        self.process.arm()
        self.qp.send()
        self.process.trace.call(self.process.job.tick(), "ibv_get_cq_event", {"cq": self.process.cq}, stream=TRAFFIC)
        self.process.arm()
        self.qp.complete_send()

    def time_out(self):
        self.qp.send()
        self.process.job.wait(0.6)
        self.qp.complete_send("IBV_WC_RETRY_EXC_ERR")

    def disconnect(self):
        self.process.call("rdma_disconnect", self.id)

    def destroy(self):
        if self.qp:
            self.qp.destroy()
        self.process.call("rdma_destroy_id", self.id)

    def reject(self):
        self.process.call("rdma_reject", self.id)
        self.destroy()

    def is_left(self):
        """The peer ends it, and this end cleans up."""
        self.event("DISCONNECTED")
        self.disconnect()
        self.destroy()
