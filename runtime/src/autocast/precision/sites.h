// Note [Sites]
// A decision about precision belongs to a *site*. A product's site is its weight. A product with no
// weight is identified by its position after the last weight that its region used. Calls with
// gradients off have a separate site, so that evaluation cannot change how a model trains. That
// site also runs in fp32 if the training site does.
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
  /// How many calls have run in 16 bits, and the number of the call at which the next check is due.
  int64_t calls = 0;
  int64_t next_check = 1;
  /// The range of mean squares of the inputs that the site has seen, or 0 before the first.
  double least_input = 0;
  double largest_input = 0;
};

class SiteRegistry;

struct Site {
  enum class Call { in_fp32, lowered, due_for_check };

  /// Makes a check due if the input's magnitude is new to this site. Call it before begin_call().
  void note_input(double mean_square);

  /// Says how to run a call. `counts` is false for a recomputation, which makes no check due.
  Call begin_call(bool counts);
  bool is_in_fp32() const;

  /// Keeps the site in fp32 from now on and prints one line, unless it is in fp32 already.
  void move_to_fp32(const std::string& reason);
  /// Sets the site's next check, after one that saw `calls_checked` of its calls. Returns whether
  /// that is at its next call.
  bool schedule(int64_t calls_checked, bool is_near_harm);

  SiteRegistry* registry = nullptr;
  /// Identifies the site. It is the same in every run of a program, and on every rank.
  std::string key;
  /// The name for messages, as in "layer 'head'".
  std::string name;
  /// The site of the last weight used, which may be this one. Null before a region's first weight.
  const Site* layer = nullptr;
  compat::WeakTensor weight;
  /// Links between the site for calls with gradients off and its training site.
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
  /// The same on all ranks, since they make their engines in the same order.
  size_t registry = 0;
};

/// The sites of one context.
class SiteRegistry {
 public:
  /// `outside` is the root's registry, or null if this is that one. An engine also trains through
  /// regions that are opened outside its calls, as for a frozen teacher, and their sites are there.
  SiteRegistry(Context& root, size_t number, SiteRegistry* outside);

  SiteRegistry* outside() const { return outside_; }

  /// `known` points to the weight's cached site, which a first call fills in. For a product with no
  /// weight, `weight` is undefined and `known` is null.
  Site& site_of(const std::string& op, const at::Tensor& weight, Site** known);

  // These two also apply to outside().
  void count_backward_pass();

  /// Makes a check due at every site. Without `at_once`, each first waits a sixteenth of its calls.
  void check_all_again(bool at_once);

  void take_in(const Decision& of_another_rank);

  std::map<std::string, SiteState> states();
  /// Restores saved states, including those of sites that this run has yet to meet.
  void restore(const std::map<std::string, SiteState>& states);

 private:
  friend struct Site;

  Site& add(std::string key, std::string name);
  Site& of_new_weight(const at::Tensor& weight, const SiteCursor& cursor);
  Site& of_unnamed_weight(const at::Tensor& weight, const SiteCursor& cursor);
  Site& of_place(const std::string& op, const SiteCursor& cursor);
  static bool stays_in_fp32(const Site& site);

  Context& context_;
  size_t number_;
  SiteRegistry* outside_;
  std::mutex mutex_;
  std::deque<Site> sites_;
  std::map<std::string, Site*> by_unnamed_place_;
  std::map<std::tuple<const void*, int, std::string, int>, Site*> by_place_;
  std::map<std::string, SiteState> awaited_;

  std::atomic<int64_t> passes_{0};
};

/// Keeps every context's registry for good, since a graph may point to a site after its engine has
/// gone. One check can follow the models of several engines, so the counts cover them all.
struct SiteRegistries {
  SiteRegistry& add(Context& root) {
    const std::lock_guard lock(mutex);
    return all.emplace_back(root, all.size(), all.empty() ? nullptr : &all.front());
  }

  std::mutex mutex;
  std::deque<SiteRegistry> all;
  /// This rank's decisions that the others have not heard of.
  std::vector<Decision> unshared;
  std::atomic<bool> has_unshared{false};
  std::atomic<size_t> sites_made{0};
  std::atomic<int64_t> decisions_made{0};
  /// Called for each decision, on the thread that made or received it.
  std::function<void(const Decision&)> listener;
};

/// The site of this thread's next product. An engine's weight has its site with that engine.
Site& site_of(Context& context, const std::string& op, const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
