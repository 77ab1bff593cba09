#include "pair.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "case.hpp"

namespace cases {
namespace {

void introduce(const std::string& side, const End& end) {
  tell(side + "_pid", getpid());
  tell_hex(side + "_qp", end.qp->qp_num);
  tell_hex(side + "_key", end.mr->lkey);  // On rxe an MR's two keys are equal.
}

}  // namespace

Turns::Turns() : page_(mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) {
  NEED(page_ != MAP_FAILED);
  if (!options.two_processes) return;
  int sockets[2];
  NEED(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) == 0);
  NEED((child_ = fork()) >= 0);
  plays_a_ = child_ != 0;
  plays_b_ = !plays_a_;
  socket_ = sockets[plays_a_];
  close(sockets[plays_b_]);
}

Turns::~Turns() {
  if (child_) await_child();
}

void Turns::take(bool mine, const std::function<void()>& step) {
  char done = 0;
  if (mine) {
    step();
    if (socket_ >= 0) NEED(send(socket_, &done, 1, MSG_NOSIGNAL) == 1);
  } else if (read(socket_, &done, 1) != 1) {
    // The other side died in its step. An operator kills a whole job, so after a hang b goes the same way.
    NEED(plays_b_);
    raise(SIGKILL);
  }
}

void Turns::kill_b() {
  NEED(options.two_processes);
  if (plays_b_) raise(SIGKILL);
  NEED(waitpid(child_, nullptr, 0) == child_);
  child_ = 0;
  socket_ = -1;
}

void Turns::await_child() {
  int status = 0;
  NEED(waitpid(child_, &status, 0) == child_ && status == 0);
}

Pair::Pair(const Setup& a, const Setup& b) {
  turns_.at_a([&] {
    introduce("a", a_.emplace(a));
    addresses_.a = a_->address();
  });
  turns_.at_b([&] {
    introduce("b", b_.emplace(b));
    addresses_.b = b_->address();
  });
}

void Pair::at_a(const Step& step) {
  turns_.at_a([&] {
    a_->peer = addresses_.b;
    step(*a_);
    if (a_->qp && a_->mr) addresses_.a = a_->address();
  });
}

void Pair::at_b(const Step& step) {
  turns_.at_b([&] {
    b_->peer = addresses_.a;
    step(*b_);
    if (b_->qp && b_->mr) addresses_.b = b_->address();
  });
}

void Pair::connect(const Change& change_a, const Change& change_b) {
  const auto connect_with = [](const Change& change) {
    return [&change](End& end) {
      ibv_qp_attr attr = end.path();
      if (change) change(attr);
      end.connect(attr);
    };
  };
  at_b(connect_with(change_b));
  at_a(connect_with(change_a));
  exchange(options.warm_up);
}

void Pair::exchange(int messages, uint32_t length) {
  for (int batch = 0; messages > 0; messages -= batch) {
    batch = std::min<int>(messages, queue_depth);
    at_b([&](End& b) {
      for (int i = 0; i < batch; ++i) b.receive(length + grh_size, 100'000 + messages - i);
    });
    at_a([&](End& a) {
      for (int i = 0; i < batch; ++i) a.send(length, 200'000 + messages - i);
      a.succeed(batch);
    });
    at_b([&](End& b) { b.succeed(batch); });
  }
}

void Pair::hang_at_a(const Step& step) {
  at_a([&](End& a) {
    kill_after_ms(hang_ms);
    step(a);
    NEED(!"the step hangs");
  });
}

}  // namespace cases
