// The NCCL plugin with a process group that needs no GPU: its collectives go through the store. So
// the code around ProcessGroupNCCL runs on any machine. STAND_IN_ERROR, `timeout` or `network`, is
// what the group reports of a collective that takes a second. STAND_IN_GPUS has a letter for each
// rank's card, and by default each has its own.

#include <atomic>
#include <chrono>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <vector>

#include "transport/nccl/group_transport.h"

namespace mezzo::test {
namespace {

// ProcessGroupNCCL sets it when it fails, and aborts when it finds it.
constexpr const char* kDumpKey = "exception_dump";

using transport::GroupFailure;
using Work = c10::intrusive_ptr<c10d::Work>;

class StoreGroup final : public c10d::Backend {
 public:
  StoreGroup(c10::intrusive_ptr<c10d::Store> store, const transport::Joining& joining)
      : Backend(joining.place.rank, joining.place.world_size),
        store_(std::move(store)),
        whole_store_(dynamic_cast<c10d::PrefixStore&>(*store_).getUnderlyingNonPrefixStore()) {
    TORCH_CHECK(!whole_store_->check({kDumpKey}), "an earlier group has asked for a dump");
  }

  void end_watch() { whole_store_->set(kDumpKey, "1"); }

  Work _allgather_base(at::Tensor& all, at::Tensor& own,
                       const c10d::AllgatherOptions& /*options*/) override {
    all.copy_(of_each_rank(own).flatten());
    return {};
  }

  Work _reduce_scatter_base(at::Tensor& sum, at::Tensor& rows,
                            const c10d::ReduceScatterOptions& /*options*/) override {
    sum.copy_(of_each_rank(rows).sum(0).chunk(size_)[rank_]);
    return {};
  }

  Work broadcast(std::vector<at::Tensor>& tensors, const c10d::BroadcastOptions& options) override {
    tensors[0].copy_(of_each_rank(tensors[0])[options.rootRank]);
    return {};
  }

  GroupFailure failure() const { return failure_; }

 private:
  // As in ProcessGroupNCCL, an error is only noted, and the caller stays stuck.
  at::Tensor of_each_rank(const at::Tensor& own) {
    const std::string call = "call/" + std::to_string(++calls_) + "/";
    const auto* bytes = static_cast<const uint8_t*>(own.const_data_ptr());
    store_->set(call + std::to_string(rank_), std::vector<uint8_t>(bytes, bytes + own.nbytes()));
    transport::WaitClock clock;
    for (store_->add(call, 1); store_->add(call, 0) < size_; transport::pause_after(clock.read())) {
      const std::string error = transport::text_variable("STAND_IN_ERROR");
      if (error.empty() || clock.read() < transport::Seconds(1)) continue;
      failure_ = error == "timeout" ? GroupFailure::timeout : GroupFailure::other;
    }
    std::vector<at::Tensor> all;
    for (int rank = 0; rank < size_; ++rank) {
      std::vector<uint8_t> theirs = store_->get(call + std::to_string(rank));
      all.push_back(at::from_blob(theirs.data(), own.sizes(), own.options()).clone());
    }
    return at::stack(all);
  }

  c10::intrusive_ptr<c10d::Store> store_;
  c10::intrusive_ptr<c10d::Store> whole_store_;
  int64_t calls_ = 0;
  std::atomic<GroupFailure> failure_ = GroupFailure::none;
};

}  // namespace
}  // namespace mezzo::test

mezzo::transport::Transport* mezzo_join(const mezzo::transport::Joining& joining) {
  const std::string gpus = mezzo::transport::text_variable("STAND_IN_GPUS");
  const int rank = joining.place.rank;
  return new mezzo::transport::GroupTransport(
      joining, c10::kCPU, gpus.empty() ? std::to_string(rank) : gpus.substr(rank, 1),
      [&](c10::intrusive_ptr<c10d::Store> store) {
        const auto group = c10::make_intrusive<mezzo::test::StoreGroup>(std::move(store), joining);
        return mezzo::transport::ProcessGroup{group, [group] { return group->failure(); },
                                              [group] { group->end_watch(); }};
      });
}
