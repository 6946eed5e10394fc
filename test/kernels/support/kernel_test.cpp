#include "support/kernel_test.h"

#include <algorithm>
#include <cstring>

#include "cpu/chunks.h"
#include "cuda/item_table.h"

namespace mezzo::kernels::test {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kGuardBytes = 64;
constexpr uint8_t kGuard = 0x5a;

}  // namespace

std::vector<Shape> awkward_shapes() {
  constexpr int64_t kChunk = std::max(cpu::kChunkElements, cuda::kChunkElements);
  constexpr uint32_t kAllStreams = 0x3f;
  std::vector<Shape> shapes = {{0}, {kChunk - 1}, {0}, {0}, {kChunk}, {kChunk + 1, kAllStreams}};
  for (int64_t count = 0; count <= 33; ++count) {
    shapes.push_back({count});
    shapes.push_back({count, kAllStreams});
  }
  for (uint32_t stream = 1; stream < kAllStreams; stream *= 2) shapes.push_back({67, stream});
  // Two launches' worth of empty items, so that at least one launch has no blocks at all.
  shapes.resize(shapes.size() + 2 * cuda::ItemTable<CopyItem>::kCapacity);
  shapes.insert(shapes.end(), {{2 * kChunk + 13}, {1001}, {0}});
  return shapes;
}

void KernelTest::SetUp() {
  if (!GetParam().skip_reason.empty()) GTEST_SKIP() << GetParam().skip_reason;
}

void KernelTest::TearDown() {
  for (const uint8_t* guard : guards_) {
    ASSERT_EQ(std::count(guard, guard + kGuardBytes, kGuard), kGuardBytes)
        << "a kernel wrote outside its buffer";
  }
}

void* KernelTest::allocate(size_t bytes, size_t offset) {
  if (bytes == 0) return nullptr;
  allocations_.push_back(GetParam().allocate(kAlignment + offset + bytes + 2 * kGuardBytes));
  auto* start = static_cast<uint8_t*>(allocations_.back().get()) + kGuardBytes;
  start += kAlignment - reinterpret_cast<uintptr_t>(start) % kAlignment + offset;
  for (uint8_t* guard : {start - kGuardBytes, start + bytes}) {
    std::memset(guard, kGuard, kGuardBytes);
    guards_.push_back(guard);
  }
  return start;
}

double* KernelTest::doubles(size_t count) {
  auto* values = static_cast<double*>(allocate(count * sizeof(double)));
  std::fill_n(values, count, kNan);
  return values;
}

Array KernelTest::array(Dtype dtype, const Values& values, int offset) {
  const Array result = {dtype, allocate(values.size() * size_of(dtype), offset * size_of(dtype)),
                        static_cast<int64_t>(values.size())};
  for (int64_t i = 0; i < result.count; ++i) result.set(i, values[i]);
  return result;
}

Values KernelTest::random_values(int64_t count, double low, double high) {
  Values values(count);
  for (double& value : values)
    value = low + (high - low) * static_cast<double>(random_()) * 0x1p-32;
  return values;
}

}  // namespace mezzo::kernels::test
