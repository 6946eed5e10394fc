// Fused programs for every executor to run, and the check of what they stored.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::test {

using Sizes = std::vector<int64_t>;

/// Gives memory that both the host and the executor can use. Empty means the host's heap.
using Allocate = std::function<std::shared_ptr<void>(size_t bytes)>;

struct FusedBuffer {
  std::shared_ptr<void> memory;
  std::vector<uint8_t> initial;  ///< All of its bytes, margins included, before the run.
};

/// Every pointer of the program points into one of the buffers.
struct FusedCase {
  fused::Program program;
  std::vector<FusedBuffer> buffers;
};

/// Writes a program and fills its inputs. Values are the positions of instructions.
class FusedBuilder {
 public:
  FusedBuilder(const Sizes& batches, const Sizes& rows, const Sizes& columns,
               Allocate allocate = {}, uint32_t seed = 1);

  /// Contiguous over the dimensions in `order`, outermost first, and broadcast over the others.
  fused::Affine dense(const std::vector<int>& order) const;
  fused::Affine dense() const;

  /// Of a new input with random values. Only the addresses that the guards allow have memory.
  int load(fused::Element type, const fused::Affine& address, uint32_t guards = 0);
  int constant(float value);
  /// Returns the guard's index.
  int guard(const fused::Affine& position, int64_t size);
  int inside(int guard);
  int apply(fused::Op op, int a, int b = 0, int c = 0);
  void store(int value, fused::Element type, const fused::Affine& address,
             fused::Store store = fused::Store::each);
  void store_over_input(int value, int input);

  const fused::Program& program() const { return case_.program; }
  /// Takes the inputs as they are now, so a test may first write its own values to them.
  FusedCase finish();

 private:
  int append(const fused::Instruction& instruction);
  void* allocate(fused::Element type, int64_t count);

  FusedCase case_;
  Allocate allocate_;
  std::mt19937 random_;
};

/// A valid program of about `points` points at most, with any groups, layouts, guards and ops.
FusedCase random_fused_case(uint32_t seed, int64_t points = 4000, const Allocate& allocate = {});

/// The programs that training produces. The names are fit to name tests.
std::vector<std::string> typical_fused_names();

/// With no `sizes`, they are small and awkward.
FusedCase typical_fused_case(const std::string& name, const Allocate& allocate = {},
                             const Sizes& sizes = {});

/// Describes the first wrong value or stray write of a run, or returns "". The reference works
/// point by point in fp64, and keeps the interval in which a right fp32 result must lie.
std::string check_fused_case(const FusedCase& ran);

}  // namespace mezzo::kernels::test
