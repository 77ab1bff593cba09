// Gives each named file to the fuzz target, in a build that has no libFuzzer.
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <span>
#include <sstream>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

int main(int argc, char** argv) {
  for (const char* path : std::span(argv, argc).subspan(1)) {
    std::ostringstream content;
    if (!(content << std::ifstream(path).rdbuf())) return 1;
    const std::string bytes = content.str();
    LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  }
  std::printf("replayed %d\n", argc - 1);
}
