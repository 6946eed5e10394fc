// Note [Sites]
// A decision about precision belongs to a *site*: a weight, or for a product that has none, its
// place after the last weight that its region used. Calls with gradients off are a site of their
// own, so that evaluation cannot change how a model trains. They follow training's decision too.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "autocast/op_arguments.h"
#include "mezzo/source_line.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::autocast {

class Context;

struct SiteState {
  bool stays_in_fp32 = false;
  /// Its calls in 16 bits, and the first that is to be checked next.
  int64_t calls = 0;
  int64_t next_check = 1;
  /// The mean squares of the inputs that it has been checked on, or 0.
  double least_input = 0;
  double largest_input = 0;
};

class SiteRegistry;

struct Site {
  enum class Call { in_fp32, lowered, due_for_check };

  /// Before begin_call(). Data of a new size, as with an offset, make a check due.
  void note_input(double mean_square);

  /// Counts the call unless it is a recomputation's.
  Call begin_call(bool counts);
  bool is_in_fp32() const;

  /// Prints one line, unless the site is in fp32 already.
  void move_to_fp32(const std::string& reason);
  /// Sets the site's next check, after one that saw `calls_checked` of its calls. Returns whether
  /// that is at its next call.
  bool schedule(int64_t calls_checked, bool is_near_harm);

  SiteRegistry* registry = nullptr;
  /// The same in every run of a program, and on every rank.
  std::string key;
  /// As in "layer 'head'".
  std::string name;
  /// The site of the weight, which may be this one. Null before a region's first.
  const Site* layer = nullptr;
  compat::WeakTensor weight;
  /// Set for calls with gradients off.
  Site* in_training = nullptr;
  Site* in_inference = nullptr;
  SiteState state;
  /// Sites are ordered by this, so that no decision depends on an address.
  size_t number = 0;
  /// How many backward passes had come before its last call.
  int64_t last_pass = -1;
  int64_t calls_before_weight = 0;
};

/// How far a thread has come in its outermost region.
struct SiteCursor {
  SourceLine region;
  Site* layer = nullptr;
  int layers = 0;
  int products_since_layer = 0;
};

SiteCursor& thread_site_cursor();

/// A site's move to fp32.
struct Decision {
  std::string key;
  std::string name;
  std::string reason;
};

/// The sites of one context.
class SiteRegistry {
 public:
  explicit SiteRegistry(Context& root) : context_(root) {}

  /// `known` is the site that the weight has had so far. Both are null for a product with no
  /// weight.
  Site& site_of(const std::string& op, const at::Tensor& weight, Site** known);

  void count_backward_pass() { ++passes_; }

  /// With `at_once` false, sites that were checked of late are left out.
  void check_all_again(bool at_once);

  /// This rank's decisions that the others have not heard of.
  bool has_unshared() const { return has_unshared_; }
  std::vector<Decision> take_unshared();
  void take_in(const Decision& of_another_rank);

  std::map<std::string, SiteState> states();
  /// They also apply to sites that are yet to be met.
  void restore(const std::map<std::string, SiteState>& states);

 private:
  friend struct Site;

  Site& add(std::string key, std::string name);
  Site& of_new_weight(const at::Tensor& weight, const SiteCursor& cursor);
  Site& of_unnamed_weight(const at::Tensor& weight, const SiteCursor& cursor);
  Site& of_place(const std::string& op, const SiteCursor& cursor);
  static bool stays_in_fp32(const Site& site);

  Context& context_;
  std::mutex mutex_;
  std::deque<Site> sites_;
  std::map<std::string, Site*> by_unnamed_place_;
  std::map<std::tuple<const void*, int, std::string, int>, Site*> by_place_;
  std::map<std::string, SiteState> awaited_;
  std::vector<Decision> unshared_;
  std::atomic<int64_t> passes_{0};
  std::atomic<bool> has_unshared_{false};
  std::function<void(const Decision&)> listener_;
};

/// Keeps every context's registry for good, since a graph may point to a site after its engine has
/// gone. One check can follow the models of several engines, so the counts cover them all.
struct SiteRegistries {
  SiteRegistry& add(Context& root) {
    const std::lock_guard lock(mutex);
    return all.emplace_back(root);
  }

  std::mutex mutex;
  std::deque<SiteRegistry> all;
  std::atomic<size_t> sites_made{0};
  std::atomic<int64_t> decisions_made{0};
  /// Hears of each decision, on the thread that made it.
  std::function<void(const Decision&)> listener;
};

/// The site of this thread's next product. An engine's weight has its site with that engine.
Site& site_of(Context& context, const std::string& op, const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
