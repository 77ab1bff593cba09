// A job for `mpirun -n 4`, with no MPI library: in each round every rank sends to the next and waits for the previous.
//
//   ring FOLDER [kill RANK | stall RANK]
//
// Ranks exchange addresses through files in FOLDER. Half way, the chosen rank is killed or just stops posting.
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "end.hpp"

namespace cases {
namespace {

constexpr int rounds = 40;
constexpr int fault_round = 20;
constexpr int patience_ms = 3000;
constexpr uint32_t message_size = 64;

int from_environment(const char* name) {
  const char* value = getenv(name);
  NEED(value);
  return atoi(value);
}

void publish(const std::string& path, const Address& address) {
  const std::string draft = path + ".new";
  FILE* file = fopen(draft.c_str(), "w");
  NEED(file && fwrite(&address, sizeof address, 1, file) == 1 && fclose(file) == 0);
  NEED(rename(draft.c_str(), path.c_str()) == 0);
}

Address look_up(const std::string& path) {
  while (access(path.c_str(), F_OK) != 0) sleep_ms(10);
  Address address{};
  FILE* file = fopen(path.c_str(), "r");
  NEED(file && fread(&address, sizeof address, 1, file) == 1 && fclose(file) == 0);
  return address;
}

class Rank {
 public:
  explicit Rank(const std::string& folder) {
    const auto file = [&](const char* kind, int offset) {
      return folder + "/" + kind + std::to_string((number + offset + size_) % size_);
    };
    publish(file("out", 0), out_.address());
    publish(file("in", 0), in_.address());
    out_.peer = look_up(file("in", +1));
    in_.peer = look_up(file("out", -1));
    for (uint32_t i = 0; i < queue_depth; ++i) in_.receive(message_size);
    in_.connect();
    ibv_qp_attr attr = out_.path();
    attr.timeout = 15;
    attr.retry_cnt = 3;
    out_.connect(attr);
    publish(file("ready", 0), {});
    for (int offset = 1; offset < size_; ++offset) look_up(file("ready", offset));
  }

  void play(int round) {
    out_.send(message_size, round);
    finish(out_);
    finish(in_);
    in_.receive(message_size);
  }

  const int number = from_environment("OMPI_COMM_WORLD_RANK");

 private:
  void finish(End& end) const {
    const ibv_wc wc = end.await();
    if (wc.status == IBV_WC_SUCCESS) return;
    printf("rank %d: %s\n", number, ibv_wc_status_str(wc.status));
    exit(1);
  }

  const int size_ = from_environment("OMPI_COMM_WORLD_SIZE");
  End in_, out_;
};

void run(const char* folder, std::string_view fault, int victim) {
  Rank rank(folder);
  tell("pid_of_" + std::to_string(rank.number), getpid());
  for (int round = 0; round < rounds; ++round) {
    if (round == fault_round && !fault.empty()) {
      kill_after_ms(patience_ms);
      if (rank.number == victim && fault == "kill") raise(SIGKILL);
      if (rank.number == victim) pause();
    }
    rank.play(round);
  }
  printf("rank %d: done\n", rank.number);
}

}  // namespace
}  // namespace cases

int main(int argc, char** argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string_view fault = argc == 4 ? argv[2] : "";
  if (argc != 2 && fault != "kill" && fault != "stall") {
    fputs("usage: ring FOLDER [kill RANK | stall RANK]\n", stderr);
    return 98;
  }
  cases::run(argv[1], fault, argc == 4 ? atoi(argv[3]) : -1);
}
