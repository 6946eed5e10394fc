// What an optimizer of the program's own class writes in its save().
#pragma once

#include <torch/optim/optimizer.h>

#include <string>

namespace mezzo::detail::checkpoint {

std::string class_name_of(const torch::optim::Optimizer& optimizer);

std::string own_archive_of(const torch::optim::Optimizer& optimizer);
bool is_empty_archive(const std::string& bytes);

/// Calls the optimizer's load(). If that throws, the earlier state is restored.
void load_own_archive(torch::optim::Optimizer& optimizer, const std::string& bytes);

}  // namespace mezzo::detail::checkpoint
