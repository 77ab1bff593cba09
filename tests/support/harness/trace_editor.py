"""Takes a trace apart as rdmatrace-format(5) describes it, so that a test can make it a later recorder's."""

import itertools
import struct

ENUM, STRUCT, CALL, LAYOUT, OBJECT_KIND, CLASS = range(6)
CALL_NAME, CALL_CLASS, CALL_CONVENTION, _, _, CALL_STRUCT, CALL_SHAPE = range(7)
MEMBER_NAME, MEMBER_KIND, _, _, MEMBER_PRIVACY = range(5)
CONTROL, ARCHIVE, TRAFFIC, THREADS, QUEUES, FACTS = range(1, 7)
BASE_RECORD, CALL_RECORD, FIRST_VERB_RECORD = 1, 2, 32
CHUNK_HEADER_SIZE = 64
COUNT_SIZE = 24
CHUNK_FIELDS = {"stream": ("<I", 12), "sequence": ("<Q", 16), "stream_index": ("<Q", 24), "first_ticks": ("<Q", 32)}


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


def decode(content):
    """A run of fields, as a list of [number, value] in which a value is an int or bytes."""
    rest = iter(content)

    def take_varint(byte):
        return byte if byte < 0x80 else byte & 0x7F | take_varint(next(rest)) << 7

    fields = []
    for first in rest:
        tag, value = take_varint(first), take_varint(next(rest))
        fields.append([tag >> 1, bytes(itertools.islice(rest, value)) if tag & 1 else value])
    return fields


def encode_field(number, value):
    if isinstance(value, int):
        return varint(number << 1) + varint(value)
    return varint(number << 1 | 1) + varint(len(value)) + value


def encode(fields):
    return b"".join(encode_field(number, value) for number, value in fields)


class Chunk:
    def __init__(self, content):
        self.header = bytearray(content[:CHUNK_HEADER_SIZE])
        self.kind, used = struct.unpack_from("<II", content, 4)
        self.body = bytearray(content[CHUNK_HEADER_SIZE : CHUNK_HEADER_SIZE + used])

    def record_offsets(self):
        offset = 0
        while self.kind in (CONTROL, ARCHIVE, TRAFFIC, FACTS) and offset < len(self.body):
            yield offset
            offset += struct.unpack_from("<H", self.body, offset)[0]

    def field(self, name):
        form, offset = CHUNK_FIELDS[name]
        return struct.unpack_from(form, self.header, offset)[0]

    def copy(self, body, **fields):
        """A chunk like this one, but for its body and these fields of its header."""
        chunk = Chunk(self.header)
        chunk.body = body
        for name, value in fields.items():
            struct.pack_into(CHUNK_FIELDS[name][0], chunk.header, CHUNK_FIELDS[name][1], value)
        return chunk

    def last_moment(self):
        """The thread and the tick of the last record of traffic."""
        tid, base, ticks = 0, 0, self.field("first_ticks")
        for offset in self.record_offsets():
            if self.body[offset + 2] == BASE_RECORD:
                tid, base = struct.unpack_from("<IQ", self.body, offset + 4)
            elif self.body[offset + 2] == CALL_RECORD:
                (ticks,) = struct.unpack_from("<Q", self.body, offset + 32)
            elif self.body[offset + 2] >= FIRST_VERB_RECORD:
                ticks = base + struct.unpack_from("<I", self.body, offset + 8)[0]
        return tid, ticks

    def content(self, size):
        struct.pack_into("<II", self.header, 4, self.kind, len(self.body))
        assert CHUNK_HEADER_SIZE + len(self.body) <= size
        return (self.header + self.body).ljust(size, b"\0")


class Trace:
    def __init__(self, path):
        self.path = path
        content = path.read_bytes()
        counts_at, calls, schema_at, schema_size = struct.unpack_from("<4I", content, 16)
        chunks_at, self.chunk_size, chunks = struct.unpack_from("<3I", content, 32)
        self.header = bytearray(content[:counts_at])
        counts = content[counts_at : counts_at + calls * COUNT_SIZE]
        self.counts = [counts[at : at + COUNT_SIZE] for at in range(0, len(counts), COUNT_SIZE)]
        self.schema = decode(content[schema_at : schema_at + schema_size])
        self.chunks = [Chunk(memoryview(content)[chunks_at + index * self.chunk_size :]) for index in range(chunks)]

    def entries(self, number):
        """The schema's fields of one sort, such as CALL. Changing one changes the schema."""
        return [field for field in self.schema if field[0] == number]

    def call_index(self, name):
        names = (dict(decode(value))[CALL_NAME] for _, value in self.entries(CALL))
        return next(index for index, each in enumerate(names) if each == name.encode())

    def change_call(self, name, changes):
        entry = self.entries(CALL)[self.call_index(name)]
        entry[1] = encode((dict(decode(entry[1])) | changes).items())

    def change_parameter(self, call, name, changes):
        fields = dict(decode(self.entries(CALL)[self.call_index(call)][1]))
        entry = self.entries(STRUCT)[fields[CALL_STRUCT]]
        members = [dict(decode(member)) for _, member in decode(entry[1])]
        changed = [member | changes if member[MEMBER_NAME] == name.encode() else member for member in members]
        entry[1] = encode((1, encode(member.items())) for member in changed)

    def save(self):
        counts, schema = b"".join(self.counts), encode(self.schema)
        schema_at = len(self.header) + len(counts)
        sizes = len(self.header), len(self.counts), schema_at, len(schema), schema_at + len(schema)
        struct.pack_into("<7I", self.header, 16, *sizes, self.chunk_size, len(self.chunks))
        chunks = b"".join(chunk.content(self.chunk_size) for chunk in self.chunks)
        self.path.write_bytes(self.header + counts + schema + chunks)
        return self.path
