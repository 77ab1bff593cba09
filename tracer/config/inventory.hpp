// What the default folder holds.
//
// Reading thousands of traces would take a starting process 100 ms. So each process reads only a few, and in a large
// folder it leaves what it knows in an index file for the next. The index is only a hint: anything may change the
// folder behind its back, and a trace is always read again before it is removed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rdmatrace::config {

enum class TraceState : uint8_t {
  Unread,
  Foreign,
  Live,
  Healthy,
  EndedBadly,  // It crashed, was killed, or exited with a status other than 0.
  Gone,
  HadFailure,  // It exited with 0 all the same.
};

struct StoredTrace {
  std::string name;
  uint64_t bytes = 0;  // 0 unless it is one of our traces.
  int64_t written_ns = 0;
  TraceState state = TraceState::Unread;

  [[nodiscard]] bool is_finished() const {
    return state == TraceState::Healthy || state == TraceState::HadFailure || state == TraceState::EndedBadly;
  }
};

struct StoredRun {
  std::string name;
  std::vector<StoredTrace> traces;
  bool is_listed = false;  // Whether `traces` is believed to name all that the folder holds.
};

/// The runs in the open folder `home`, none of them listed yet.
std::vector<StoredRun> find_runs(int home);

/// Lists runs and reads traces, those never seen first, until `steps` of either are done.
void update_runs(int home, std::vector<StoredRun>& runs, size_t steps);

/// Lists a run again, and reads those of its traces that were not finished, until `steps` of either are done.
void update_run(int home, StoredRun& run, size_t steps);

/// Reads a trace's size and header again. `folder` is its run's.
void read_trace(int folder, StoredTrace& trace);

/// The index file, for the time that one process prunes the folder.
class FolderIndex {
 public:
  /// Fills in those of `runs` that the index knows.
  FolderIndex(int home, std::vector<StoredRun>& runs);
  FolderIndex(const FolderIndex&) = delete;
  FolderIndex& operator=(const FolderIndex&) = delete;
  ~FolderIndex();

  /// Does nothing if another process had the index first. A folder that is small again loses its index.
  void save(const std::vector<StoredRun>& runs);

 private:
  void open_and_lock(int flags);
  void remove() const;

  int home_;
  int fd_ = -1;
  bool is_locked_ = false;
};

}  // namespace rdmatrace::config
