// With no other check on, the casts are to the program's own type.
// RUN: %inputs
// RUN: %tidy --diff '--checks=-*,mezzo-cast-input' %s -- %flags | FileCheck %s
// RUN: %tidy --diff '--checks=-*,mezzo-dtype-mismatch' %s -- %flags | FileCheck %s
// RUN: %tidy '--checks=-*,mezzo-dtype-mismatch' %s -- %flags -DCORRECT | count 0
#include "net.h"

int main() {
  nn::Linear layer(2, 2);
  layer->to(torch::kBFloat16);
  #ifdef CORRECT
  layer(torch::ones({2}, torch::kBFloat16));
#else
  layer(torch::ones({2}));
#endif
  // CHECK: {{^}}+  mezzo::cast(layer(mezzo::cast(torch::ones({2}), torch::kBFloat16)), torch::kFloat);
}
