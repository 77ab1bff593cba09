// Lets checks and statistics see what happens while the traces are read, and not only how things ended.
#pragma once

#include <vector>

#include "viewer/model/process.hpp"

namespace rdmatrace::model {

/// Processes are read one after another, each in the order in which its calls returned. Only calls that succeeded reach
/// the before_ functions, which see the model as it was just before.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Each event within the window of time, after the model has taken it in.
  virtual void event(const Process& /*process*/, const read::Event& /*event*/) { unused_ |= kEvent; }
  /// The same, but without the data path, and so far cheaper.
  virtual void control_call(const Process& /*process*/, const read::Event& /*event*/) {}

  /// Each request that a QP accepted, on either of its own queues.
  virtual void before_post(const Qp& /*qp*/, const Work& /*work*/) { unused_ |= kPost; }
  virtual void before_modify(const Qp& /*qp*/, const read::Event& /*event*/) {}
  virtual void before_destroy(const Process& /*process*/, const read::Event& /*event*/) {}

  /// A completion that was joined to its request, which is still in its queue. A receive from an SRQ is given with the
  /// QP that took it.
  virtual void completed(const Qp& /*qp*/, const Work& /*work*/, const read::Event& /*poll*/,
                         const read::Completion& /*wc*/) {
    unused_ |= kCompletion;
  }
  /// No more will happen to this QP, and its counts are final. Under heavy churn it may then be forgotten, so keep no
  /// pointer to it.
  virtual void closed(const Qp& /*qp*/) {}
  virtual void finished(const Process& /*process*/) {}

 private:
  friend class Observers;
  enum Frequent : uint8_t { kEvent = 1, kPost = 2, kCompletion = 4 };
  /// The functions of the data path that this observer does not override. They are called once, and then no more.
  uint8_t unused_ = 0;
};

/// Passes each call on to several observers.
class Observers {
 public:
  void add(Observer& observer) { all_.push_back(&observer); }

  void event(const Process& process, const read::Event& event) const {
    each(Observer::kEvent, &Observer::event, process, event);
    if (!event.verb) each(0, &Observer::control_call, process, event);
  }
  void before_post(const Qp& qp, const Work& work) const { each(Observer::kPost, &Observer::before_post, qp, work); }
  void before_modify(const Qp& qp, const read::Event& event) const { each(0, &Observer::before_modify, qp, event); }
  void before_destroy(const Process& process, const read::Event& event) const {
    each(0, &Observer::before_destroy, process, event);
  }
  void completed(const Qp& qp, const Work& work, const read::Event& poll, const read::Completion& wc) const {
    each(Observer::kCompletion, &Observer::completed, qp, work, poll, wc);
  }
  void closed(const Qp& qp) const { each(0, &Observer::closed, qp); }
  void finished(const Process& process) const { each(0, &Observer::finished, process); }

 private:
  template <class Function, class... Arguments>
  void each(uint8_t frequent, Function function, const Arguments&... arguments) const {
    for (Observer* observer : all_) {
      if ((observer->unused_ & frequent) == 0) (observer->*function)(arguments...);
    }
  }

  std::vector<Observer*> all_;
};

}  // namespace rdmatrace::model
