// Saves and loads options and state in LibTorch's layout: one entry per field, under its name.
#pragma once

#include <torch/serialize/archive.h>

namespace mezzo::detail::optim {

template <class Value>
void archive_field(torch::serialize::OutputArchive& archive, const char* name, const Value& value) {
  archive.write(name, c10::IValue(value));
}

template <class Value>
void archive_field(torch::serialize::InputArchive& archive, const char* name, Value& value) {
  c10::IValue stored;
  archive.read(name, stored);
  value = stored.to<Value>();
}

}  // namespace mezzo::detail::optim
