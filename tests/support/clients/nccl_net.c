#include "nccl_net.h"

#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Looks in the file's full symbol table, where dlsym does not. Returns 0 if the symbol is not there.
static uintptr_t local_symbol_offset(const char* path, const char* name) {
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  const size_t size = lseek(fd, 0, SEEK_END);
  char* file = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
  if (file == MAP_FAILED) err(2, "cannot read %s", path);
  close(fd);

  uintptr_t offset = 0;
  const Elf64_Ehdr* header = (const void*)file;
  const Elf64_Shdr* sections = (const void*)(file + header->e_shoff);
  for (const Elf64_Shdr* section = sections; section < sections + header->e_shnum; ++section) {
    if (section->sh_type != SHT_SYMTAB) continue;
    const char* names = file + sections[section->sh_link].sh_offset;
    const Elf64_Sym* symbols = (const void*)(file + section->sh_offset);
    for (size_t i = 0; i < section->sh_size / sizeof *symbols; ++i)
      if (strcmp(names + symbols[i].st_name, name) == 0) offset = symbols[i].st_value;
  }
  munmap(file, size);
  return offset;
}

const struct nccl_net* load_nccl_net(const char* path) {
  void* library = dlopen(path, RTLD_LAZY);
  int (*get_version)(int*) = library ? dlsym(library, "ncclGetVersion") : NULL;
  if (!get_version) errx(2, "%s", dlerror());
  int version = 0;
  get_version(&version);
  if (version < OLDEST_NCCL || version > NEWEST_NCCL) errx(2, "this program lacks the table of NCCL %d", version);

  const uintptr_t offset = local_symbol_offset(path, "ncclNetIb");
  if (offset == 0) errx(2, "%s has no symbol ncclNetIb: is it stripped?", path);
  struct link_map* loaded;
  dlinfo(library, RTLD_DI_LINKMAP, &loaded);
  return (const void*)(loaded->l_addr + offset);
}
