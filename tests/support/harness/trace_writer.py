"""Writes a trace file as rdmatrace-format(5) describes it, with the tables of a real one."""

import collections
import errno
import struct
import zlib

from .trace_editor import CALL, ENUM, LAYOUT, OBJECT_KIND, STRUCT, decode, encode

CHUNK_SIZE = 32768
CONTROL, TRAFFIC, QUEUES, FACTS, HISTORY, STACKS, ACTIVE_PORTS = 1, 3, 5, 6, 7, 19, 21
RETURNED, FAILED = 1, 2
INT, ENUM_KIND, FLAGS, STRUCT_KIND = 1, 5, 6, 12
NULL_CONVENTION, ERRNO_CONVENTION = 2, 3
HAD_FAILURE, PACKED, WAS_RUNNING = 1 << 2, 1 << 4, 1 << 5
LOSSES = ["traffic_chunks", "traffic_until", "control_records", "control_until", "object_records", "unrecorded_calls"]
UNTIL_OF = {
    "traffic_chunks": "traffic_until",
    "control_records": "control_until",
    "object_records": "control_until",
    "unrecorded_calls": "unrecorded_until",
}
EPOCH_NS = 1_900_000_000 * 10**9


def _values(fields, number):
    return [value for field, value in fields if field == number]


class Schema:
    """The calls, structs and constants that the trace at `path` carries. A misspelt name raises an error."""

    def __init__(self, path):
        content = path.read_bytes()
        self.version, _, self.header_size, _, offset, size = struct.unpack_from("<6I", content, 8)
        self.content = content[offset : offset + size]
        fields = decode(self.content)
        self.count_size, _, _, self.queue_slot_size = (value for _, value in decode(_values(fields, LAYOUT)[0]))
        self.object_kinds = [name.decode() for name in _values(fields, OBJECT_KIND)]
        self.structs = [[dict(decode(member)) for member in _values(decode(one), 1)] for one in _values(fields, STRUCT)]
        self.calls = [dict(decode(call)) for call in _values(fields, CALL)]
        self.index_of = {call[0].decode(): index for index, call in reversed(list(enumerate(self.calls)))}
        self.constants = {}
        for table in map(decode, _values(fields, ENUM)):
            for name, value in zip(_values(table, 0), _values(table, 1)):
                self.constants[name.decode()] = (value >> 1) ^ -(value & 1)
        names = [dict(decode(one)).get(0) for one in _values(fields, STRUCT)]
        self.evidence = names.index(b"evidence")

    def number(self, value):
        """`value`, or what the constants in "IBV_A|IBV_B" add up to."""
        return sum(self.constants[name] for name in value.split("|")) if isinstance(value, str) else int(value)

    def encode(self, table, values):
        members = self.structs[table]
        fields = []
        for name, given in values.items():
            number = [member[0].decode() for member in members].index(name)
            kind = members[number].get(1, 0)
            for value in given if isinstance(given, list) else [given]:
                if kind == STRUCT_KIND:
                    value = self.encode(members[number].get(3, 0), value)
                elif kind in (INT, ENUM_KIND):
                    value = self.number(value) << 1 ^ self.number(value) >> 63
                elif kind == FLAGS or not isinstance(value, (str, bytes)):
                    value = self.number(value)
                fields.append((number, value.encode() if isinstance(value, str) else value))
        return encode(fields)


class TraceWriter:
    """One process's trace. Times are nanoseconds from the start of the job."""

    def __init__(self, schema, pid, host, clock_error_ns):
        self._schema = schema
        self._pid = pid
        self._host = host
        self._epoch_ns = EPOCH_NS + clock_error_ns
        self._records = {CONTROL: [], TRAFFIC: [], FACTS: [], STACKS: []}
        self._counts = [[0, 0] for _ in schema.calls]
        self._ending = b""
        self._wait = b""
        self._history_until = 0
        self._handled = b""
        self.loss = collections.Counter()
        self.polling_tid = 0
        self.tid = pid  # Of the calls from now on.
        self._failed_completions = bytearray(40 * 24)
        self._flags = PACKED  # So that no process of this machine is taken for its writer.

    def call(self, now, name, args, subject=0, error=None, site=0, evidence=None, stream=CONTROL, took_ns=0, depth=0):
        """`subject` is the object that the call made, or else acted on. `error` is the name of an errno."""
        index = self._schema.index_of[name]
        row = self._schema.calls[index]
        number = getattr(errno, error) if error else 0
        failure = {NULL_CONVENTION: 0, ERRNO_CONVENTION: number}.get(row[2], -1)
        result = failure if error else (subject or 1) if row[2] == NULL_CONVENTION else 0
        fields = self._schema.encode(row[5], args), self._schema.encode(self._schema.evidence, evidence or {})
        body = b"".join(fields)
        body += bytes(-len(body) % 4)
        serial = len(self._records[CONTROL]) + 1 if stream == CONTROL else 0
        head = (
            68 + len(body),
            2,
            RETURNED | FAILED * bool(error),
            index,
            depth,
            self.tid,
            subject,
            serial,
            now - took_ns,
            now,
            site,
        )
        self._records[stream].append(
            struct.pack("<HBBHHIIQQQQqiiHH", *head, result, 0, number, *map(len, fields)) + body
        )
        self._count(index, error)
        self._flags |= HAD_FAILURE if error and depth == 0 else 0

    def call_that_hangs(self, *args, **options):
        self.call(*args, **options)
        record = self._records[CONTROL].pop()
        self._records[CONTROL].append(record[:3] + bytes(1) + record[4:])

    def verb(self, now, name, subject, body, site):
        index = self._schema.index_of[name]
        base = struct.pack("<HBBIQQ", 24, 1, 0, self.tid, now, site)
        self._records[TRAFFIC].append(
            base + struct.pack("<HBBIII", 16 + len(body), 32 + index, RETURNED, subject, 0, 0) + body
        )
        self._count(index, None)

    def _count(self, index, error):
        self._counts[index][0] += 1
        self._counts[index][1] += bool(error)

    def count_failed_completion(self, now, status, wr_id, qp, qp_num):
        self._flags |= HAD_FAILURE
        (count,) = struct.unpack_from("<Q", self._failed_completions, 40 * status)
        if count == 0:
            struct.pack_into("<QQIIIH", self._failed_completions, 40 * status + 8, now, wr_id, qp, qp_num, 0, status)
        struct.pack_into("<Q", self._failed_completions, 40 * status, count + 1)

    def lose(self, how, stream, is_lost):
        """Removes the records for which `is_lost(time, name, object)` holds, and notes that in the header.

        `how` is the member of the losses that counts them. Returns how many went.
        """
        rows = [(record, *self._gist(record)) for record in self._records[stream]]
        lost = {index: time for index, (_, time, *rest) in enumerate(rows) if is_lost(time, *rest)}
        self._records[stream] = [row[0] for index, row in enumerate(rows) if index not in lost]
        self.loss[how] += len(lost)
        self.loss[UNTIL_OF[how]] = max([self.loss[UNTIL_OF[how]], *lost.values()])
        return len(lost)

    def _gist(self, record):
        if record[2] == 2:
            index, subject, time = struct.unpack_from("<4xH6xI16xQ", record)
        else:
            time, kind, subject = struct.unpack_from("<8xQ10xBxI", record)
            index = kind - 32
        return time, self._schema.calls[index][0].decode(), subject

    def ended_by_itself(self, now, kind, status, fault_address=None):
        self._ending = struct.pack("<IiiIQQ", kind, status, fault_address is not None, self._pid, now, fault_address or 0)

    def has_history(self, queue, spells):
        """`queue` is an id, or "qp" or "cq" for all of those. Each spell is (start, length, the rises of seven counters)."""
        queue = self._schema.object_kinds.index(queue) if isinstance(queue, str) else queue
        totals = [0] * 7
        for index, (start, length, rises) in enumerate(spells):
            totals = [total + rise for total, rise in zip(totals, rises)]
            head = [queue, start, length, int(index == 0)]
            self._records.setdefault(HISTORY, []).append(encode([(0, encode(list(enumerate(head + totals))))]))
            self._history_until = max(self._history_until, start + length)

    def handled_signal(self, now, number):
        self._handled = struct.pack("<iiIIQ", number, 0, self._pid, 0, now)

    def was_reaped(self, now, wait_status):
        self._wait = struct.pack("<Iiq", 1, wait_status, self._epoch_ns + now)

    def was_packed_while_running(self, now, state):
        self._flags |= WAS_RUNNING
        self._wait = struct.pack("<Iiq", 0, ord(state), self._epoch_ns + now)

    def had_active_ports(self, now, *ports):
        self._records[ACTIVE_PORTS] = ["".join(f"{line}\n" for line in (self._epoch_ns + now, *ports)).encode()]

    def was_looked_at(self, since, now, frames, state, is_watched, had_moved, has_slept):
        """`frames` are those of the main thread, each as (function, file, line, module)."""
        since, now = self._epoch_ns + since, self._epoch_ns + now
        text = f"still {since} {now} 0 0 0 {is_watched:d} {had_moved:d} {has_slept:d} {ord(state)}\ntaken {now}\nthread 1\n"
        text += "".join(f"frame {line} 0\t{function}\t{file}\t{module}\n" for function, file, line, module in frames)
        self._records[STACKS] = [text.encode()]

    def write(self, path, queues):
        """`queues` has, for each live queue, its id, the time of its last empty poll, and its 4 lanes of 4 counters."""
        schema = self._schema
        slots = [
            (
                struct.pack("<I4xQI44x", queue, last_empty, self.polling_tid)
                + b"".join(struct.pack("<4Q32x", *lane) for lane in lanes)
            ).ljust(schema.queue_slot_size, b"\0")
            for queue, last_empty, lanes in queues
        ]
        chunks = []
        for kind, records in [*self._records.items(), (QUEUES, slots)]:
            for index, body in enumerate(_fill_chunks(records)):
                (began,) = struct.unpack_from("<8xQ" if body[2] == 1 else "<24xQ", body) if kind == TRAFFIC else (0,)
                stream = zlib.crc32(body) if kind in (STACKS, ACTIVE_PORTS) else 0
                head = struct.pack("<IIIIQQQ24x", 0x4B4E4843, kind, len(body), stream, len(chunks) + 1, index, began)
                chunks.append((head + body).ljust(CHUNK_SIZE, b"\0"))
        counts = b"".join(struct.pack("<QQ", *count).ljust(schema.count_size, b"\0") for count in self._counts)
        schema_offset = schema.header_size + len(counts)
        chunks_offset = -(-(schema_offset + len(schema.content)) // CHUNK_SIZE) * CHUNK_SIZE
        sizes = (schema.header_size, len(schema.calls), schema_offset, len(schema.content), chunks_offset, CHUNK_SIZE)
        header = struct.pack("<8s10I16x", b"RDMATRC\n", schema.version, self._flags, *sizes, len(chunks), self._pid)
        header += struct.pack("40s72s", f"boot of {self._host}".encode(), self._host.encode())
        header += b"".join(struct.pack("<Qqq", time, time, self._epoch_ns + time) for time in (0, 10**9, 10**9))
        header += struct.pack("<8x6Q8x", *(self.loss[name] for name in LOSSES))
        header += self._wait.ljust(16, b"\0") + self._ending.ljust(296, b"\0") + self._failed_completions
        header += struct.pack("<QQ72xQ", self._history_until, self._history_until, self.loss["unrecorded_until"])
        header += self._handled
        start = header.ljust(schema.header_size, b"\0") + counts + schema.content
        path.write_bytes(start.ljust(chunks_offset, b"\0") + b"".join(chunks))


def _fill_chunks(records):
    bodies = []
    for record in records:
        if not bodies or len(bodies[-1]) + len(record) > CHUNK_SIZE - 64:
            bodies.append(bytearray())
        bodies[-1] += record
    return bodies
