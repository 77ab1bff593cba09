// What a case does to its own process and surroundings, apart from RDMA.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <cstdint>
#include <string>

// Ends the program with status 99 unless a step that is not the case's fault succeeds.
#define NEED(condition) ((condition) ? void() : cases::set_up_failed(#condition, __FILE__, __LINE__))

namespace cases {

[[noreturn]] void set_up_failed(const char* condition, const char* file, int line);

// Print `name=value` for a value that changes from run to run, so that a test can look for it in the findings.
void tell(const std::string& name, uint64_t value);
void tell_hex(const std::string& name, uint64_t value);

// Prints `call: text of the returned error` if `error` is not 0.
void report(const char* call, int error);

void sleep_ms(int ms);
void shell(const char* command);
void set_limit(int resource, rlim_t value);
void become_nobody();

// What an operator does to a hung job.
void kill_after_ms(int ms);

// These change only this process's view of the files, so that cases can run side by side.
void hide_folder(const char* path);
void replace_dev();  // Leaves /dev with nothing but an empty /dev/infiniband.
void make_node(const char* path, mode_t mode, dev_t number);
dev_t node_number(const char* path);

}  // namespace cases
