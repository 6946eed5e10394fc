#include "checkpoint/tensors.h"

#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_validate_sparse_coo_tensor_args.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>

#include "checkpoint/checksum.h"
#include "checkpoint/refusal.h"
#include "mezzo/autocast.h"

namespace mezzo::detail::checkpoint {
namespace {

std::string indices_name(const std::string& name) { return name + "#indices"; }

}  // namespace

std::string TensorList::add(const std::string& name, const at::Tensor& tensor) {
  return add_as(name, tensor, tensor.scalar_type());
}

std::string TensorList::add_trained(const std::string& name, const at::Tensor& tensor,
                                    const at::Tensor& rounded) {
  add_as(name, tensor, upcast(tensor.scalar_type()));
  // A sparse tensor's indices and values must come from one rank.
  entries_.back().is_on_every_rank = tensor.layout() == c10::kStrided;
  entries_.back().rounded = rounded;
  return name;
}

std::string TensorList::add_bytes(const std::string& name, std::string_view bytes) {
  const at::Tensor tensor = at::empty({static_cast<int64_t>(bytes.size())}, c10::kByte);
  std::copy(bytes.begin(), bytes.end(), static_cast<char*>(tensor.data_ptr()));
  return add(name, tensor);
}

std::string TensorList::add_as(const std::string& name, at::Tensor tensor, c10::ScalarType type) {
  if (tensor.is_nested()) refuse("'", name, "' is a nested tensor, which has no one shape.");
  if (tensor.is_mkldnn()) tensor = tensor.to_dense();
  if (tensor.layout() != c10::kStrided) {
    // Coalescing would change the order of later sums.
    if (!tensor.is_sparse()) tensor = tensor.to_sparse();
    forms_[name] = {false, tensor.sizes().vec(), tensor.is_coalesced()};
    entries_.push_back({indices_name(name), tensor._indices(), c10::kLong});
    tensor = tensor._values();
  }
  if (c10::isComplexType(type) && type != c10::kComplexFloat) {
    forms_[name].is_complex = true;
    tensor = at::view_as_real(tensor.resolve_conj());
    type = tensor.scalar_type();
  }
  entries_.push_back({name, std::move(tensor), type});
  return name;
}

TensorReader::TensorReader(const Path& checkpoint, const Manifest& manifest)
    : shards_(manifest.shards), forms_(manifest.forms) {
  for (const auto& [file, digest] : manifest.files) {
    for (const auto& [name, place] : read_safetensors_header(checkpoint / file, digest)) {
      const Entry entry{checkpoint / file, place, digest.tensor_checksums.at(name)};
      if (!entries_.emplace(name, entry).second) {
        refuse("it is corrupt: two files hold '", name, "'.");
      }
    }
  }
}

at::Tensor TensorReader::read(const std::string& name) {
  const auto layout = shards_.find(name);
  at::Tensor tensor =
      layout != shards_.end() ? read_shards(name, layout->second) : read_plain(name);
  const auto found = forms_.find(name);
  if (found == forms_.end()) return tensor;
  const TensorForm& form = found->second;
  if (form.is_complex) tensor = at::view_as_complex(tensor);
  if (!form.sparse_shape) return tensor;
  const at::Tensor indices = read_plain(indices_name(name));
  if (indices.scalar_type() != c10::kLong || indices.dim() != 2 || tensor.dim() == 0 ||
      indices.size(1) != tensor.size(0)) {
    refuse("it is corrupt: the indices of '", name, "' do not match its values.");
  }
  at::_validate_sparse_coo_tensor_args(indices, tensor, *form.sparse_shape, form.is_coalesced);
  return at::_sparse_coo_tensor_unsafe(indices, tensor, *form.sparse_shape,
                                       tensor.options().layout(c10::kSparse), form.is_coalesced);
}

std::string TensorReader::read_bytes(const std::string& name) {
  return std::string(bytes_of(read_plain(name)));
}

void TensorReader::verify_unread() {
  for (const auto& [name, entry] : entries_) {
    if (!entry.is_verified) read_plain(name);
  }
}

at::Tensor TensorReader::read_shards(const std::string& name, const ShardLayout& layout) {
  std::vector<at::Tensor> shards;
  // NOLINTNEXTLINE(performance-inefficient-vector-operation): a corrupt count may be huge.
  for (int64_t i = 0; i < layout.count; ++i) shards.push_back(read_plain(shard_name(name, i)));
  try {
    return at::cat(shards).view(layout.shape).as_strided(layout.shape, layout.strides).contiguous();
  } catch (const c10::Error&) {
    refuse("it is corrupt: the shards of '", name, "' do not make up its shape.");
  }
}

at::Tensor TensorReader::read_plain(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) refuse("it is corrupt: no file holds '", name, "'.");
  Entry& entry = found->second;
  at::Tensor tensor = read_tensor(InputFile(entry.file), entry.place);
  if (checksum_of(bytes_of(tensor)) != entry.checksum) {
    refuse("'", entry.file.filename().string(), "' is corrupt: '", name, "' fails its checksum.");
  }
  entry.is_verified = true;
  return tensor;
}

bool can_fill(const at::Tensor& target, const at::Tensor& values) {
  return target.sizes() == values.sizes() &&
         (target.scalar_type() == values.scalar_type() ||
          (target.is_floating_point() && values.is_floating_point()) ||
          (target.is_complex() && values.is_complex()));
}

std::string type_and_shape(const at::Tensor& tensor) {
  return c10::str(tensor.layout() == c10::kStrided ? "" : "sparse ", tensor.scalar_type(),
                  tensor.sizes());
}

}  // namespace mezzo::detail::checkpoint
