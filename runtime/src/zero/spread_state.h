#pragma once

#include "zero/gather.h"
#include "zero/member.h"
#include "zero/partition.h"
#include "zero/spread.h"

namespace mezzo::detail {

/// fp32 values with a parameter's shape, such as a moment. Its stand-in takes the whole tensor's
/// place in the program's own optimizer, so the program can still read, change and save its state.
class SpreadState : public Spread {
 public:
  SpreadState(const at::Tensor& parameter, at::Tensor slice);

  /// `slice` is this rank's, or undefined for zeros.
  static at::Tensor stand_in_for(const at::Tensor& parameter, const Member& member,
                                 const at::Tensor& slice);

  /// This rank's slice of `tensor`, beside the master. An ordinary tensor, as from a load or from
  /// the program, is replaced by a stand-in first. All ranks must call it alike.
  static const at::Tensor& slice_of(at::Tensor& tensor, const at::Tensor& parameter,
                                    const Member& member);

  std::vector<Piece> pieces(const at::Tensor& whole) const override {
    return {{partition_, slice_, whole}};
  }

 private:
  void keep_writes() override { slice_.copy_(partition_.own_slice(window_.memory())); }

  Partition partition_;
  at::Tensor slice_;
};

}  // namespace mezzo::detail
