// Run by the build: writes the names of all fields to the file that viewer/read/field_name.hpp includes.
#include <fstream>
#include <set>

#include "tracer/api/calls.hpp"

namespace {

void collect(std::span<const rdmatrace::api::Field> fields, std::set<std::string_view>& names) {
  for (const rdmatrace::api::Field& field : fields) {
    names.insert(field.name);
    if (field.members != nullptr) collect(field.members->fields, names);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::set<std::string_view> names;
  collect(rdmatrace::api::evidence_struct().fields, names);
  for (const rdmatrace::api::Call& call : rdmatrace::api::kCalls) collect(call.fields, names);
  std::ofstream out(argv[1]);
  for (const std::string_view name : names) out << "{\"" << name << "\", " << name.size() << "},\n";
  return out.flush() ? 0 : 1;
}
