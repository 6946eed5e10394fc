#include <mezzo/mezzo.h>

void mezzo::backward(const torch::Tensor&) { puts("mezzo::backward"); }
void mezzo::step(torch::optim::Optimizer&) { puts("mezzo::step"); }
