// A program that starts MPI itself, and trains a separate model on each rank.
#include <mpi.h>

#include <cstdio>

#include "job.h"

namespace {

using namespace mezzo::test::zero;

/// The distance from a plain job on the same batches. mezzo must not have averaged anything.
double train_alone(int own_rank) {
  const Net model = make_net(torch::kCPU, normed_layer, /*seed=*/1 + own_rank);
  const Net original = make_net(torch::kCPU, normed_layer, /*seed=*/1 + own_rank);
  Job job = Job::converted(model, sgd(model->parameters()));
  Job reference = Job::plain(original, sgd(original->parameters()));
  mezzo::attach(model);
  for (Job* each : {&job, &reference}) {
    for (int number = 0; number < 3; ++number) {
      each->backward(each->loss_on(whole_batch(10 * own_rank + number, torch::kCPU)));
      each->step_and_clear();
    }
  }
  return (values_of(model) - values_of(original)).norm().item<double>();
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int own_rank = 0, ranks = 0, status = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    double error = train_alone(own_rank);
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    if (own_rank == 0) std::printf("ranks %d error %g\n", ranks, error);
  } catch (const mezzo::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    status = 1;
  }
  MPI_Finalize();
  return status;
}
