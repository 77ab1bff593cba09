// Lets one script play both sides of a case, in one process or in two.
#pragma once

#include <functional>
#include <optional>

#include "end.hpp"

namespace cases {

// Side a is the first process, and side b its child or the same process. Both go through the whole script, each
// waiting while the other takes a step, so the order of events is the same either way. Make it before any RDMA call.
class Turns {
 public:
  Turns();
  ~Turns();
  Turns(const Turns&) = delete;
  Turns& operator=(const Turns&) = delete;

  void at_a(const std::function<void()>& step) { take(plays_a_, step); }
  void at_b(const std::function<void()>& step) { take(plays_b_, step); }

  // Kills side b's process, and returns once its QPs are gone. Needs two processes.
  void kill_b();

  // A zeroed page that both sides see.
  template <class T>
  T& shared() {
    return *static_cast<T*>(page_);
  }

 private:
  void take(bool mine, const std::function<void()>& step);
  void await_child();

  bool plays_a_ = true;
  bool plays_b_ = true;
  int socket_ = -1;
  pid_t child_ = 0;
  void* page_;
};

// Two ends that know each other's addresses. By convention a sends, and b receives.
class Pair {
 public:
  using Step = std::function<void(End&)>;
  using Change = std::function<void(ibv_qp_attr&)>;

  explicit Pair(const Setup& both = {}) : Pair(both, both) {}
  Pair(const Setup& a, const Setup& b);

  // After each step the other side learns the end's address again, so a step may replace the MR.
  void at_a(const Step& step);
  void at_b(const Step& step);
  void kill_b() { turns_.kill_b(); }

  // Brings both QPs to RTS, then warms up if that was asked for.
  void connect(const Change& change_a = {}, const Change& change_b = {});

  // Sends messages from a to b, which must all arrive.
  void exchange(int messages, uint32_t length = 100);

  // Runs a step at a that never returns, and kills both sides a little later.
  void hang_at_a(const Step& step);

 private:
  struct Addresses {
    Address a, b;
  };

  Turns turns_;
  Addresses& addresses_ = turns_.shared<Addresses>();
  std::optional<End> a_, b_;
};

// How long a hung case is left before it is killed.
constexpr int hang_ms = 2500;

}  // namespace cases
