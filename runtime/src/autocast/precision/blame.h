// Whose rounding a tensor's error is. How large it is can be measured, but not who caused it. So
// each op shares its error out as independent noises would.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "autocast/precision/samples.h"
#include "autocast/precision/sites.h"

namespace mezzo::detail::autocast {

/// Each site's part in the square of an error.
class Blame {
 public:
  void add(Site& site, double weight);
  /// Divides `weight` as `other` is divided.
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

/// What a check notes beside a shadow.
struct TensorError {
  Deviation deviation;
  Blame blame;
  /// For a 16-bit tensor, the site without which it would be fp32.
  Site* owner = nullptr;
  /// Whether some op has made it many times larger at one stroke, as a cancellation does.
  bool was_magnified = false;
};

/// The square of one rounding's relative error.
double rounding_variance(c10::ScalarType type);

/// An op's input. `error` is null if it has none.
struct Operand {
  const TensorError* error = nullptr;
  double square = 0;
  double elements = 0;
};

/// These give the blame for a result whose mean square is `square`. Its total is the expected mean
/// square of the error.
Blame blame_for_sum(const std::vector<Operand>& terms, bool is_concatenation);
Blame blame_for_function(const std::vector<Operand>& inputs, double square);
/// Each result adds up `inputs` products of `a` and `b`.
Blame blame_for_product(const Operand& a, const Operand& b, double inputs);

}  // namespace mezzo::detail::autocast
