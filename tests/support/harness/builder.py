"""Builds the traces of a made-up job, so that a rule's fault or near miss takes a few lines and a few milliseconds.

    def test_a_receiver_that_gave_up(job):
        a, b = job.processes(2)
        out, into = job.connect(a, b)
        out.deliver(3)
        into.receive()
        b.spin()
        job.wait(5)
        b.exit(1)
        assert job.verdict() == [("error", "peer-silent", [a])]

All processes share one clock, which each call moves on by a microsecond. A process that is not ended exits with 0.
Nothing is simulated: a request completes only if the test says so.
"""

import collections
import ipaddress
import signal
import struct

from .trace_writer import FACTS, TRAFFIC, TraceWriter

ALL_ACCESS = "IBV_ACCESS_LOCAL_WRITE|IBV_ACCESS_REMOTE_WRITE|IBV_ACCESS_REMOTE_READ"
BUFFER_SIZE = 8192
PROGRAM_BASE, LIBRARY_BASE, MODULE_SIZE = 0x400000, 0x7F0000000000, 0x100000
SENDS, RECEIVES, SENDS_DONE, RECEIVES_DONE = range(4)
WC_RECV = 128
CONNECTX = {"vendor_id": 0x2C9, "vendor_part_id": 4123}
EFA = {"vendor_id": 0x1D0F}
SOFT_ROCE = {"vendor_id": 0xFFFFFF}


class Job:
    def __init__(self, schema, folder, viewer):
        self.schema = schema
        self.folder = folder
        self.now = 1000
        self.launch = {}  # What the launcher tells the processes that are made from now on, such as `requeues`.
        self._viewer = viewer
        self._processes = []

    def process(self, **options):
        self._processes.append(Process(self, pid=100 + len(self._processes), **options))
        return self._processes[-1]

    def processes(self, count, **options):
        return [self.process(**options) for _ in range(count)]

    def ranks(self, count, **options):
        return [self.process(rank=rank, world_size=count, **options) for rank in range(count)]

    def ranks_on(self, *nodes, world_size=None):
        """A rank on each of those numbered hosts."""
        size = world_size or len(nodes)
        return [self.process(rank=rank, world_size=size, host=f"node{node}") for rank, node in enumerate(nodes)]

    def connect(self, a, b, srq=False, **attributes):
        """Makes an RC QP in each of two processes, and connects them."""
        ends = a.qp(srq=srq), b.qp(srq=srq)
        ends[0].connect(ends[1], **attributes)
        ends[1].connect(ends[0], **attributes)
        return ends

    def ring(self, ranks, rounds=3, **options):
        """Each rank sends some messages to the next, and has one more receive posted. Returns the sending QPs."""
        senders = [self.connect(a, b, **options)[0] for a, b in zip(ranks, ranks[1:] + ranks[:1])]
        for _ in range(rounds):
            for sender in senders:
                sender.deliver()
        for sender in senders:
            sender.peer.receive()
        return senders

    def run_steps(self, ranks, compute_s, steps=20):
        """In each step rank N computes for compute_s[N], and then all wait for the slowest and exchange a message."""
        senders = [self.connect(a, b)[0] for a, b in zip(ranks, ranks[1:] + ranks[:1])]
        for step in range(steps):
            times = compute_s(step) if callable(compute_s) else compute_s
            began = self.now
            for rank in sorted(range(len(ranks)), key=times.__getitem__):
                self.now = max(self.now, began + int(times[rank] * 1e9))
                senders[rank - 1].peer.receive()
                senders[rank].send()
                ranks[rank].has_polled_for(max(times) - times[rank])
            for sender in senders:
                sender.complete_send()
                sender.peer.complete_receive()

    def wait(self, seconds):
        self.now += int(seconds * 1e9)

    def tick(self):
        self.now += 1000
        return self.now

    def write(self):
        self.folder.mkdir(exist_ok=True)
        for process in self._processes:
            process.write(self.folder / f"{process.pid}.rdmatrace")
        return self.folder

    def findings(self, *options):
        return self._viewer.findings(*options, self.write())

    def problems(self, *options):
        return [finding for finding in self.findings(*options) if finding["severity"] != "note"]

    def verdict(self, *options):
        """Each error and warning as (severity, rule, culprits)."""
        by_pid = {process.pid: process for process in self._processes}
        return [
            (finding["severity"], finding["rule"], [by_pid[culprit["pid"]] for culprit in finding["culprits"]])
            for finding in self.problems(*options)
        ]

    def text(self, *options):
        return self._viewer.text("diagnose", *options, self.write(), statuses=(0, 1))


class Process:
    """It has opened a RoCE device, and made a PD, a CQ and an MR. With `library`, its calls come from that file."""

    def __init__(
        self, job, pid, rank=-1, world_size=-1, host="node0", clock_error_s=0, library=None, cqe=64, device=None, port=None
    ):
        self.job = job
        self.pid = pid
        self.trace = TraceWriter(job.schema, pid, host, int(clock_error_s * 1e9))
        self.gid = ipaddress.IPv6Address(f"::ffff:192.0.2.{int(host.removeprefix('node')) + 1}").packed
        self.base = LIBRARY_BASE if library else PROGRAM_BASE
        self.lanes = {}
        self._numbers = collections.Counter()
        self._spins = self._ended = False
        self._last_empty_poll = 0
        self._polling_spells = []
        facts = {"rank": rank, "world_size": world_size, "ppid": 1, "signals": 1, "exe": "/bin/app", "argv": ["app"]}
        self.trace.call(job.tick(), "@process", facts | ({"job": "job"} if rank >= 0 else {}) | job.launch, stream=FACTS)
        module = {"bias": self.base, "start": self.base, "end": self.base + MODULE_SIZE, "path": library or "app"}
        self.trace.call(job.tick(), "@module", module | {"build_id": b"built"}, stream=FACTS)

        limits = {"max_qp_wr": 1024, "max_sge": 32, "max_cqe": 4096, "phys_port_cnt": 1} | (device or {})
        name = limits.pop("name", "rxe0")
        self.context = self.make("context", "ibv_open_device", object={"device": {"name": name, "dev_name": "uverbs0"}})
        self.call("@device", self.context, context=self.context, name=name, attr=limits)
        self.port(**port or {})
        self.pd = self.make("pd", "ibv_alloc_pd", context=self.context)
        self.channel = self.make("channel", "ibv_create_comp_channel", context=self.context)
        self.cq = self.make("cq", "ibv_create_cq", object={"cqe": cqe, "context": self.context, "channel": self.channel})
        self.mr = self.register()

    def __repr__(self):
        return f"pid {self.pid}"

    def site(self, name, line=0):
        """Each function is called from a site of its own, and from another for each `line`."""
        return self.base + 64 * self.job.schema.index_of[name] + line + 1

    def call(self, function, subject=0, error=None, line=0, evidence=None, took_s=0, **args):
        """The call returns now, and began `took_s` ago."""
        site = self.site(function, line)
        self.trace.call(self.job.tick(), function, args, subject, error, site, evidence, took_ns=int(took_s * 1e9))

    def beneath(self, function, subject=0, error=None):
        """A call that a library makes inside another."""
        self.trace.call(self.job.tick(), function, {}, subject, error, self.site(function), depth=1)

    def new_id(self, kind):
        self._numbers[kind] += 1
        return self._numbers[kind] << 5 | self.job.schema.object_kinds.index(kind)

    def make(self, kind, function, **args):
        """Records a call that makes an object, and returns the object's id."""
        made = self.new_id(kind)
        self.call(function, made, **args)
        return made

    def port(self, counters=None, gid_index=1, **attr):
        """Records the state of the port, as the recorder does at a failure."""
        attr = {"state": "IBV_PORT_ACTIVE", "active_mtu": "IBV_MTU_1024", "link_layer": 2, "gid_tbl_len": 8} | attr
        gids = [{"index": gid_index, "type": 2, "gid": self.gid, "netdev": "eth0"}]
        values = [{"name": name, "value": value} for name, value in (counters or {}).items()]
        facts = {"attr": attr, "all_gids": 1, "gids": gids, "counters": values, "no_counters": counters is None}
        self.call("@port", self.context, context=self.context, port_num=1, **facts)

    def register(self, addr=0x10000, length=BUFFER_SIZE, access=ALL_ACCESS, error=None, **options):
        """Returns the MR's id, which is also its two keys."""
        args = {"pd": self.pd, "addr": addr, "length": length, "access": access, **options}
        if error:
            return self.call("ibv_reg_mr", self.pd, error, **args)
        key = (self._numbers["mr"] + 1) << 5 | self.job.schema.object_kinds.index("mr")
        return self.make("mr", "ibv_reg_mr", object={"lkey": key, "rkey": key, "pd": self.pd}, **args)

    def deregister(self, mr):
        self.call("ibv_dereg_mr", mr, mr=mr)

    def qp(self, **options):
        return Qp(self, **options)

    def srq(self):
        """The process's one SRQ."""
        if not self._numbers["srq"]:
            self._srq = self.make("srq", "ibv_create_srq", pd=self.pd, object={"context": self.context, "pd": self.pd})
            self.lanes[self._srq] = [[0] * 4 for _ in range(4)]
        return self._srq

    def hide_data_path(self):
        """Makes a QP through DEVX, as UCX does."""
        self.call("mlx5dv_devx_obj_create", self.context, context=self.context, opcode=0x500)

    def has_stood_still(self, seconds, frames, state="R", is_watched=True, had_moved=True, has_slept=False):
        """What `rdmatrace run` notes when no queue has moved for so long. The test moves the clock first."""
        since = self.job.now - int(seconds * 1e9)
        self.trace.was_looked_at(since, self.job.now, frames, state, is_watched, had_moved, has_slept)

    def arm(self, solicited_only=0):
        args = {"cq": self.cq, "solicited_only": solicited_only}
        self.trace.call(self.job.tick(), "ibv_req_notify_cq", args, self.cq, site=self.base + 1, stream=TRAFFIC)

    def spin(self):
        """Polls the empty CQ from now on, until `stop_spinning` or the end of the process."""
        self._spins = True

    def stop_spinning(self):
        if self._spins:
            self._last_empty_poll = self.job.tick()
        self._spins = False

    def has_polled_for(self, seconds):
        """Adds to the time that it has spent polling its CQ. The test moves the clock."""
        self._polling_spells.append((self.job.now, int(seconds * 1e9)))

    def keep_history_of_polls(self):
        """Records when it polled, as the recorder does, at one empty poll a microsecond."""
        self.trace.has_history("cq", [(*spell, [0] * 6 + [spell[1] // 1000]) for spell in self._polling_spells])

    def exit(self, status=0):
        self.trace.ended_by_itself(self._end(), 1, status)

    def killed_by(self, number, fault_address=None):
        """SIGKILL is seen from outside, as by `rdmatrace run`. Any other signal is recorded by the process."""
        if number == signal.SIGKILL:
            self.trace.was_reaped(self._end(), number)
        else:
            self.trace.ended_by_itself(self._end(), 2, number, fault_address)

    def vanish(self):
        """Ends with no record, as after SIGKILL with no `rdmatrace run` around it."""
        self._end()

    def still_runs(self, state="S"):
        """Is packed now, with that state in /proc/PID/stat."""
        self.trace.was_packed_while_running(self._end(), state)

    def _end(self):
        self.stop_spinning()
        self._ended = True
        return self.job.tick()

    def write(self, path):
        if not self._ended:
            self.exit(0)
        polled_ns = sum(length for _, length in self._polling_spells)
        polls = [[int(self._last_empty_poll != 0), 0, polled_ns, 0]] + [[0] * 4] * 3
        queues = [(self.cq, self._last_empty_poll, polls), *((queue, 0, lanes) for queue, lanes in self.lanes.items())]
        self.trace.write(path, queues)


class Qp:
    def __init__(self, process, srq=False, srd=False, qp_type="IBV_QPT_RC"):
        self.process = process
        self.peer = self._ah = None
        self._is_drained = False
        self.qp_num = process.pid << 16 | len(process.lanes) + 1
        self.srq = process.srq() if srq else 0
        made = {"qp_num": self.qp_num, "qp_type": qp_type, "context": process.context, "pd": process.pd}
        made |= {"send_cq": process.cq, "recv_cq": process.cq, "srq": self.srq}
        granted = {"max_send_wr": 16, "max_recv_wr": 16, "max_send_sge": 1, "max_recv_sge": 1}
        if srd:
            self.id = process.make("qp", "efadv_create_qp_ex", object=made | {"qp_type": "IBV_QPT_DRIVER"})
        else:
            self.id = process.make("qp", "ibv_create_qp", pd=process.pd, object=made, granted=granted)
        self._lanes = process.lanes[self.id] = [[0] * 4 for _ in range(4)]
        self._pending = {SENDS: collections.deque(), RECEIVES: collections.deque()}
        self.modify(qp_state="IBV_QPS_INIT", port_num=1, qp_access_flags=ALL_ACCESS)

    def modify(self, error=None, **attr):
        if "qp_state" in attr and not error:
            self._is_drained = attr["qp_state"] == "IBV_QPS_ERR"
        self.process.call("ibv_modify_qp", self.id, error, qp=self.id, attr=attr)

    def connect(self, peer, path_mtu="IBV_MTU_1024", rnr_retry=7, timeout=14, dlid=0, **rts):
        self.peer = peer
        path = {"is_global": 1, "port_num": 1, "dlid": dlid, "grh": {"dgid": peer.process.gid, "sgid_index": 1}}
        self.modify(qp_state="IBV_QPS_RTR", dest_qp_num=peer.qp_num, rq_psn=0, path_mtu=path_mtu, ah_attr=path)
        self.modify(qp_state="IBV_QPS_RTS", sq_psn=0, timeout=timeout, retry_cnt=7, rnr_retry=rnr_retry, **rts)

    def address(self, peer):
        """Has an SRD QP send to `peer` from now on."""
        self.peer = peer
        path = {"is_global": 1, "port_num": 1, "grh": {"dgid": peer.process.gid}}
        self._ah = self.process.make("ah", "ibv_create_ah", pd=self.process.pd, attr=path)
        for end in (self, peer):
            end.modify(qp_state="IBV_QPS_RTR")
            end.modify(qp_state="IBV_QPS_RTS")

    def reset(self):
        """Moves it to RESET, and to INIT again."""
        totals = {"totals": {"counters": [counter for lane in self._lanes for counter in lane]}}
        self.process.call("ibv_modify_qp", self.id, evidence=totals, qp=self.id, attr={"qp_state": "IBV_QPS_RESET"})
        self.modify(qp_state="IBV_QPS_INIT", port_num=1, qp_access_flags=ALL_ACCESS)
        for queue in self._pending.values():
            queue.clear()

    def time_out(self):
        """Posts a write that runs out of retries."""
        self.send("IBV_WR_RDMA_WRITE")
        self.process.job.wait(0.6)
        self.complete_send("IBV_WC_RETRY_EXC_ERR")

    def has_carried(self, messages):
        """Adds delivered messages to the counters of both ends. Their records are missing."""
        for qp, lane, counters in (self, SENDS, 3), (self, SENDS_DONE, 1), (self.peer, RECEIVES, 1), (self.peer, RECEIVES_DONE, 1):
            for counter in range(counters):
                qp._lanes[lane][counter] += messages

    def destroy(self):
        counters = [counter for lane in self.process.lanes.pop(self.id) for counter in lane]
        self.process.call("ibv_destroy_qp", self.id, evidence={"totals": {"counters": counters}}, qp=self.id)

    def _verb(self, name, subject, body):
        self.process.trace.verb(self.process.job.tick(), name, subject, body, self.process.site(name))

    def send(self, opcode="IBV_WR_SEND", length=64, wr_id=1, signalled=True, lkey=None, rkey=None, flags=0, offset=0):
        """Posts a request from the start of the process's buffer, and for RDMA to `offset` in the peer's."""
        lane = self._lanes[SENDS]
        rkey = rkey or (self.peer.process.mr if self.peer else 0)
        request = struct.pack(
            "<QQIIBBH", wr_id, 0x10000 + offset, rkey, 0, self.process.job.schema.number(opcode), 2 * signalled | flags, 1
        )
        sge = struct.pack("<QII", 0x10000, length, lkey or self.process.mr)
        post = struct.pack("<4I", *lane[:3], 1)
        if self._ah:
            self._verb("ibv_wr_start", self.id, b"")
            self._verb(opcode.lower(), self.id, request[:-2] + bytes(2))
            self._verb("ibv_wr_set_ud_addr", self.id, struct.pack("<3I", self._ah, self.peer.qp_num, 0))
            self._verb("ibv_wr_set_sge", self.id, sge)
            self._verb("ibv_wr_complete", self.id, post)
        else:
            self._verb("ibv_post_send", self.id, post + request + sge)
        for counter, rise in enumerate([1, signalled, "SEND" in opcode or "IMM" in opcode, length]):
            lane[counter] += rise
        if signalled:
            self._pending[SENDS].append(wr_id)

    def abort_a_batch(self):
        self._verb("ibv_wr_start", self.id, b"")
        self._verb("ibv_wr_abort", self.id, b"")

    def receive(self, length=BUFFER_SIZE, wr_id=2, offset=0):
        lane = self.process.lanes[self.srq or self.id][RECEIVES]
        body = struct.pack("<4IQhHQII", lane[0], 0, 0, 1, wr_id, 1, 1, 0x10000 + offset, length, self.process.mr)
        self._verb("ibv_post_srq_recv" if self.srq else "ibv_post_recv", self.srq or self.id, body)
        lane[0] += 1
        self._pending[RECEIVES].append(wr_id)

    def complete_send(self, status="IBV_WC_SUCCESS", vendor_err=0, wr_id=None):
        """Polls the completion of the oldest signalled send, or of the one with `wr_id`."""
        wr_id = self._pending[SENDS][0] if wr_id is None else wr_id
        self._pending[SENDS].remove(wr_id)
        self._complete(wr_id, status, 0, SENDS_DONE, vendor_err)

    def complete_receive(self, status="IBV_WC_SUCCESS", byte_len=0):
        self._complete(self._pending[RECEIVES].popleft(), status, WC_RECV, RECEIVES_DONE, byte_len=byte_len)

    def complete_sends(self, statuses):
        """Polls the completions of the oldest signalled sends, all in one call."""
        self._poll(*(self._completion(self._pending[SENDS].popleft(), status, 0, SENDS_DONE) for status in statuses))

    def _complete(self, *args, **fields):
        self._poll(self._completion(*args, **fields))

    def _poll(self, *completions):
        self._verb("ibv_poll_cq", self.process.cq, struct.pack("<i", len(completions)) + b"".join(completions))

    def _completion(self, wr_id, status, opcode, lane, vendor_err=0, byte_len=0):
        number = self.process.job.schema.number(status)
        position = self._lanes[SENDS_DONE if number else lane][0]
        fields = number, 0 if number else opcode, vendor_err, byte_len, 0, self.qp_num, 0, 0
        self._lanes[SENDS_DONE if number else lane][bool(number)] += 1
        self._lanes[lane][3] += byte_len
        if self.srq and lane == RECEIVES_DONE and not number:
            self.process.lanes[self.srq][RECEIVES_DONE][0] += 1
        is_routine = self._is_drained if status == "IBV_WC_WR_FLUSH_ERR" else self._ah and "RNR" in status
        if number and not is_routine:
            self.process.trace.count_failed_completion(self.process.job.now + 1000, number, wr_id, self.id, self.qp_num)
        return struct.pack("<Q8I8xII", wr_id, *fields, self.id, position)

    def fail_unrecorded(self, status):
        """The oldest signalled send fails, and there is no room for the record of its poll."""
        status, wr_id = self.process.job.schema.number(status), self._pending[SENDS].popleft()
        self.process.trace.count_failed_completion(self.process.job.tick(), status, wr_id, self.id, self.qp_num)

    def deliver(self, count=1):
        """Sends messages that the peer receives, and polls them at both ends."""
        for _ in range(count):
            self.peer.receive()
            self.send()
            self.complete_send()
            self.peer.complete_receive(byte_len=64)

    def stream(self, count, seconds=0, opcode="IBV_WR_RDMA_WRITE", **options):
        """Posts one-sided requests one at a time, evenly over that long."""
        for _ in range(count):
            self.send(opcode, **options)
            self.process.job.wait(seconds / count)
            self.complete_send()
