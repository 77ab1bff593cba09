#include "viewer/symbols/binary.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>

#include "tracer/format/fingerprint.hpp"

namespace rdmatrace::symbols {
namespace {

using ElfFile = std::unique_ptr<Elf, int (*)(Elf*)>;
constexpr unsigned kMaxScopeDepth = 128;

ElfFile open_elf(const std::string& path) {
  ElfFile elf(nullptr, elf_end);
  // The path comes from a trace, and merely opening a device can have effects.
  struct stat file {};
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode) || file.st_size == 0) return elf;
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (fd < 0) return elf;
  elf_version(EV_CURRENT);
  elf.reset(elf_begin(fd, ELF_C_READ_MMAP, nullptr));
  if (elf && (elf_kind(elf.get()) != ELF_K_ELF || elf_cntl(elf.get(), ELF_C_FDREAD) != 0)) elf.reset();
  close(fd);
  return elf;
}

std::string_view build_id_of(Elf* elf) {
  const void* bytes = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
  return size > 0 ? std::string_view(static_cast<const char*>(bytes), size) : "";
}

std::string_view contents_of(Elf* elf) {
  size_t size = 0;
  const char* bytes = elf_rawfile(elf, &size);
  return bytes != nullptr ? std::string_view(bytes, size) : "";
}

uint64_t fingerprint_of(Elf* elf) {
  size_t count = 0;
  const Elf64_Phdr* segments = elf64_getphdr(elf);
  if (segments == nullptr || elf_getphdrnum(elf, &count) != 0) return 0;
  const std::string_view file = contents_of(elf);
  return format::fingerprint({segments, count}, [&](const Elf64_Phdr& segment, uint64_t offset, uint64_t /*size*/) {
    const bool is_inside = segment.p_offset <= file.size() && segment.p_filesz <= file.size() - segment.p_offset;
    return is_inside ? file.data() + segment.p_offset + offset : nullptr;
  });
}

/// The checksum by which a .gnu_debuglink section names a separate debug file.
uint32_t crc_of(Elf* elf) {
  const std::string_view file = contents_of(elf);
  return crc32_z(0, reinterpret_cast<const Bytef*>(file.data()), file.size());
}

/// Without its parameter list, or a suffix such as ".isra.0".
std::string readable(const std::string& symbol) {
  std::string name = symbol.substr(0, symbol.find_first_of(".@"));
  if (!name.starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                     free);
  if (!plain) return name;
  name = plain.get();
  int open = 0;
  for (size_t at = name.rfind(')'); at < name.size(); --at) {
    open += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (open == 0) return name.substr(0, at);
  }
  return name;
}

std::string function_name(Dwarf_Die* function) {
  Dwarf_Attribute attribute;
  for (const int which : {DW_AT_linkage_name, DW_AT_name}) {
    if (const char* name = dwarf_formstring(dwarf_attr_integrate(function, which, &attribute))) {
      return which == DW_AT_name ? name : readable(name);
    }
  }
  return "";
}

Dwarf_Word number_of(Dwarf_Die* entry, int which) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(entry, which, &attribute), &number);
  return number;
}

/// Adds the functions beneath `scope` that hold `address`, outermost first.
bool find_functions(Dwarf_Die* scope, uint64_t address, unsigned depth, std::vector<Dwarf_Die>& into) {
  Dwarf_Die child;
  if (depth > kMaxScopeDepth || dwarf_child(scope, &child) != 0) return false;
  do {
    const int tag = dwarf_tag(&child);
    const bool is_function = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
    const bool is_code = is_function || tag == DW_TAG_lexical_block;
    if (is_code && dwarf_haspc(&child, address) > 0) {
      if (is_function) into.push_back(child);
      find_functions(&child, address, depth + 1, into);
      return true;
    }
    // A lambda or a local class is defined inside a function that does not hold its code.
    const bool may_define = is_code || tag == DW_TAG_namespace || tag == DW_TAG_module || tag == DW_TAG_class_type ||
                            tag == DW_TAG_structure_type;
    if (into.empty() && may_define && find_functions(&child, address, depth + 1, into)) return true;
  } while (dwarf_siblingof(&child, &child) == 0);
  return false;
}

}  // namespace

struct Binary::Debug {
  struct Range {
    uint64_t start;
    uint64_t end;
    Dwarf_Die unit;
  };

  explicit Debug(ElfFile file)
      : elf(std::move(file)), dwarf(dwarf_begin_elf(elf.get(), DWARF_C_READ, nullptr), dwarf_end) {
    // Not .debug_aranges, which clang leaves out.
    Dwarf_Die unit;
    for (Dwarf_CU* at = nullptr;
         dwarf && dwarf_get_units(dwarf.get(), at, &at, nullptr, nullptr, &unit, nullptr) == 0;) {
      Dwarf_Addr base = 0;
      Dwarf_Addr start = 0;
      Dwarf_Addr end = 0;
      for (ptrdiff_t next = 0; (next = dwarf_ranges(&unit, next, &base, &start, &end)) > 0;) {
        // The linker leaves the code that it discarded at address 0.
        if (start != 0) ranges.push_back({start, end, unit});
      }
    }
  }

  ElfFile elf;
  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf;
  std::vector<Range> ranges;
};

Binary::Binary(std::string build_id, uint64_t fingerprint)
    : build_id_(std::move(build_id)), fingerprint_(fingerprint) {}
Binary::~Binary() = default;

bool Binary::wants(const std::string& recorded_path) { return !debug_ && recorded_paths_.insert(recorded_path).second; }

void Binary::offer(const std::string& path) {
  if (debug_) return;
  ElfFile elf = open_elf(path);
  if (!elf) return;
  const bool is_this_build = !build_id_.empty() ? build_id_of(elf.get()) == build_id_
                                                : fingerprint_of(elf.get()) == fingerprint_ ||
                                                      (debug_file_crc_ && crc_of(elf.get()) == *debug_file_crc_);
  (is_this_build ? was_found_ : saw_other_build_) = true;
  if (!is_this_build) return;
  if (GElf_Word crc = 0; dwelf_elf_gnu_debuglink(elf.get(), &crc) != nullptr) debug_file_crc_ = crc;
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf.get(), section)) != nullptr;) {
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr) continue;
    if (header.sh_type != SHT_SYMTAB && header.sh_type != SHT_DYNSYM) continue;
    Elf_Data* table = elf_getdata(section, nullptr);
    GElf_Sym symbol;
    for (int index = 0; gelf_getsym(table, index, &symbol) != nullptr; ++index) {
      if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_size == 0) continue;
      const char* name = elf_strptr(elf.get(), header.sh_link, symbol.st_name);
      if (name != nullptr) symbols_.push_back({symbol.st_value, symbol.st_size, name});
    }
  }
  std::stable_sort(symbols_.begin(), symbols_.end(),
                   [](const Symbol& a, const Symbol& b) { return a.start < b.start; });
  debug_ = std::make_unique<Debug>(std::move(elf));
  if (debug_->ranges.empty()) debug_.reset();
}

std::string Binary::symbol_at(uint64_t address) const {
  const auto after = std::partition_point(symbols_.begin(), symbols_.end(),
                                          [&](const Symbol& symbol) { return symbol.start <= address; });
  return after != symbols_.begin() && address - after[-1].start < after[-1].size ? readable(after[-1].name) : "";
}

std::vector<read::SourceLine> Binary::lines_at(uint64_t address) const {
  std::vector<read::SourceLine> lines(1);
  const auto holds = [&](const Debug::Range& range) { return address >= range.start && address < range.end; };
  const std::vector<Debug::Range> none;
  const std::vector<Debug::Range>& ranges = debug_ ? debug_->ranges : none;
  if (const auto range = std::find_if(ranges.begin(), ranges.end(), holds); range != ranges.end()) {
    Dwarf_Die unit = range->unit;
    const auto text = [](const char* name) { return name != nullptr ? name : ""; };
    Dwarf_Line* row = dwarf_getsrc_die(&unit, address);
    if (int number = 0; dwarf_lineno(row, &number) == 0) {
      lines.front() = {"", text(dwarf_linesrc(row, nullptr, nullptr)), static_cast<unsigned>(number)};
    }
    Dwarf_Files* files = nullptr;
    dwarf_getsrcfiles(&unit, &files, nullptr);
    std::vector<Dwarf_Die> functions;
    find_functions(&unit, address, 0, functions);
    for (; !functions.empty(); functions.pop_back()) {
      Dwarf_Die* function = &functions.back();
      lines.back().function = function_name(function);
      if (dwarf_tag(function) != DW_TAG_inlined_subroutine) break;
      lines.push_back({"", text(dwarf_filesrc(files, number_of(function, DW_AT_call_file), nullptr, nullptr)),
                       static_cast<unsigned>(number_of(function, DW_AT_call_line))});
    }
  }
  if (lines.back().function.empty()) lines.back().function = symbol_at(address);
  if (lines.front().function.empty() && lines.front().file.empty()) lines.clear();
  return lines;
}

}  // namespace rdmatrace::symbols
