// usage: allreduce [SCENARIO] [STEPS] [DOUBLES]
//
// A loop of MPI_Allreduce, 300 steps of 256 doubles by default. The odd rank is number SIZE / 2.
//   ok    nothing goes wrong
//   slow  the odd rank sleeps 5 ms before every step
// After a third of the steps:
//   kill  it dies of SIGKILL
//   lost  the same while the others compute for 200 ms, so that they then send to a dead peer
//   skip  it stops calling MPI
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WRONG_SUM = 3 };

static const char* scenario;

static bool is_scenario(const char* name) { return strcmp(scenario, name) == 0; }

static void start_trouble(bool is_odd_rank) {
  if (is_odd_rank && (is_scenario("kill") || is_scenario("lost"))) raise(SIGKILL);
  if (is_odd_rank && is_scenario("skip")) sleep(600);
  if (is_scenario("lost")) usleep(200000);
}

int main(int argc, char** argv) {
  scenario = argc > 1 ? argv[1] : "ok";
  const int steps = argc > 2 ? atoi(argv[2]) : 300;
  const int count = argc > 3 ? atoi(argv[3]) : 256;
  const bool is_known =
      is_scenario("ok") || is_scenario("slow") || is_scenario("kill") || is_scenario("lost") || is_scenario("skip");
  if (!is_known || count < 1) {
    fputs("usage: allreduce [ok|slow|kill|lost|skip] [STEPS] [DOUBLES]\n", stderr);
    return 2;
  }

  int rank;
  int size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const bool is_odd_rank = rank == size / 2;
  double* terms = calloc(count, sizeof *terms);
  double* sums = calloc(count, sizeof *sums);
  for (int step = 0; step < steps; ++step) {
    if (is_odd_rank && is_scenario("slow")) usleep(5000);
    if (step == steps / 3) start_trouble(is_odd_rank);
    terms[count - 1] = step;
    MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (sums[count - 1] != (double)step * size) MPI_Abort(MPI_COMM_WORLD, WRONG_SUM);
  }
  if (rank == 0) printf("%d steps right\n", steps);
  free(terms);
  free(sums);
  MPI_Finalize();
}
