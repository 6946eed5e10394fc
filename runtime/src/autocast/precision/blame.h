// Attributes a tensor's error to the sites whose rounding caused it. An error's size can be
// measured but its origin cannot, so each op divides it as if the sources were independent noises.
#pragma once

#include <map>
#include <vector>

#include "autocast/precision/samples.h"
#include "autocast/precision/sites.h"

namespace mezzo::detail::autocast {

/// Each site's share of a squared error.
class Blame {
 public:
  void add(Site& site, double weight);
  /// Adds `weight`, divided among the sites in the proportions of `other`.
  void add(const Blame& other, double weight);

  double total() const { return total_; }
  double largest_share() const;

  /// The fewest sites without whose rounding `error` would fall to `target`, the worst first.
  std::vector<Site*> sites_to_move(double error, double target) const;

 private:
  struct ByNumber {
    bool operator()(const Site* a, const Site* b) const { return a->number < b->number; }
  };

  std::map<Site*, double, ByNumber> weights_;
  double total_ = 0;
};

/// The note that a check keeps with each shadow. See Note [Checks].
struct TensorError {
  Deviation deviation;
  Blame blame;
  /// For a 16-bit tensor, the site whose result made it 16-bit.
  Site* owner = nullptr;
  /// Whether some op has made the error many times larger in one step, as a cancellation does.
  bool was_magnified = false;
};

/// The square of one rounding's relative error.
double rounding_variance(c10::ScalarType type);

/// `error` is null if the op's input has no shadow.
struct Operand {
  const TensorError* error = nullptr;
  double square = 0;
  double elements = 0;
};

/// These give the blame for a result whose mean square is `square`. Its total is the expected mean
/// square of the error.
Blame blame_for_sum(const std::vector<Operand>& terms, bool is_concatenation);
Blame blame_for_function(const std::vector<Operand>& inputs, double square);
/// Each element of the result adds up `inputs` products of `a` and `b`.
Blame blame_for_product(const Operand& a, const Operand& b, double inputs);

}  // namespace mezzo::detail::autocast
