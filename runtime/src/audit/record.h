// What mezzo-audit asks of one run of a program, and what the runtime answers. It needs no
// LibTorch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace mezzo::audit_record {

/// Names the run's folder, which holds the files below.
constexpr const char* kFolderVariable = "MEZZO_AUDIT";
/// The modification time of this file is when the run started.
constexpr const char* kRequestFile = "request";
/// The runtime writes kProtocol there as it is loaded.
constexpr const char* kGreetingFile = "greeting";
constexpr const char* kEntriesFile = "entries";
/// The preloaded guard keeps every change to a file below this folder, under the file's full path.
constexpr const char* kOverlayFolder = "overlay";
/// A process in which this symbol is defined has the guard.
constexpr const char* kGuardSymbol = "mezzo_audit_guard";
/// Without the guard, the runtime's own saves go below this folder.
constexpr const char* kSavedFolder = "saved";
/// Raise it with any change to the records below.
constexpr int kProtocol = 3;

struct Request {
  int steps = 0;
  /// Whether to repeat each op in fp32, and compare.
  bool traces = false;
  /// Whether to move each weight by one rounding error, after its first update.
  bool nudges = false;
  /// Steps to skip, from 0, because a run to be compared with this one skipped them.
  std::vector<int> withheld;
  /// Whether each outermost region is a step, whose results take the place of gradients.
  bool infers = false;
  /// Whether to record nothing of the gradients.
  bool is_brief = false;
  /// How many steps go by before each one is profiled. 0 asks for no profile.
  int profiles_after = 0;
};

struct Setup {
  std::string precision;
  std::string device;
  bool is_emulated = false;
  bool lowers_all = false;
};

/// Parameters and sites are numbered from 0, in the order of their entries.
struct Parameter {
  /// Empty unless its model was attached.
  std::string name;
  std::vector<int64_t> shape;
  int optimizer = 0;
};

/// A place in the forward pass.
struct Site {
  /// The source file of its region. Empty outside regions.
  std::string file;
  int line = 0;
  std::string op;
  /// The nearest layer whose parameters were used, by this op or before it.
  std::string layer;
  bool uses_layer = false;
  /// From 1, among the ops of this name since that layer.
  int ordinal = 1;
};

constexpr int kNoSite = -1;

/// The results of one site, or its 16-bit gradients, beside what fp32 gives.
struct Values {
  int site = kNoSite;
  bool backward = false;
  std::string type;
  /// The nearest site at or above this one that turned fp32 into 16 bits.
  int origin = kNoSite;
  double count = 0;
  double overflowed = 0;
  double flushed = 0;
  /// Relative errors times counts: all of the error, and what the inputs did not have.
  double error = 0;
  double added_error = 0;
  /// The largest error in a later product that goes back to this site.
  double reach = 0;
  /// The share of an input that changed, if it held only whole numbers.
  double whole_numbers_changed = 0;
  double largest = 0;
  /// How many of the fp32 values lie between 2^key and twice that.
  std::map<int, double> exponents;

  /// Merges in more values of the same site.
  void add(const Values& more) {
    if (count == 0) {
      *this = more;
      return;
    }
    // A site that runs in both fp32 and 16 bits is reported as 16-bit.
    if (more.type != "fp32") type = more.type;
    count += more.count;
    overflowed += more.overflowed;
    flushed += more.flushed;
    error += more.error;
    added_error += more.added_error;
    reach = std::max(reach, more.reach);
    whole_numbers_changed = std::max(whole_numbers_changed, more.whole_numbers_changed);
    largest = std::max(largest, more.largest);
    for (const auto& [exponent, number] : more.exponents) exponents[exponent] += number;
  }
};

/// The first op of a step to make a value that is finite only in fp32.
struct Overflow {
  int step = 0;
  int site = kNoSite;
  int origin = kNoSite;
  bool backward = false;
  double largest = 0;
};

/// The runtime has moved a site to fp32.
struct Decision {
  int step = 0;
  std::string name;
  std::string reason;
};

struct Gradient {
  int parameter = 0;
  double norm = 0;
  /// A projection that keeps distances and angles, the same in every run.
  std::vector<float> sketch;
};

enum class Phase { forward, backward, update, other };

/// In a profile, names and owners go by their numbers, from 0. The first of each is empty.
struct Call {
  /// The name of a program or library.
  int binary = 0;
  uint64_t address = 0;
};

/// An op that the program calls. With no op, it is a region, a backward pass or an update.
struct Owner {
  /// The innermost call comes first.
  std::vector<Call> stack;
  int op = 0;
  int layer = 0;
};

/// A `node` is the backward of an op, and `deferred` is work that ops have put off.
enum class SliceKind { phase, op, node, deferred };

struct Slice {
  SliceKind kind = SliceKind::phase;
  Phase phase = Phase::other;
  int name = 0;
  /// They share the time that it does not spend in other slices.
  std::vector<int> owners;
  int thread = 0;
  /// How many of its thread's slices it lies in.
  int depth = 0;
  /// Nanoseconds since the step began.
  int64_t begin = 0;
  int64_t end = 0;
};

/// Memory on the step's device, with the owner and the phase that allocated it.
struct Holding {
  int owner = 0;
  Phase phase = Phase::other;
  /// Negative for memory that is freed.
  int64_t bytes = 0;
  int64_t time = 0;
};

struct Profile {
  std::vector<std::string> new_names;
  std::vector<Owner> new_owners;
  /// The thread that ended the step. It is -1 if the step was not profiled.
  int thread = -1;
  int64_t nanoseconds = 0;
  /// In the order in which they began.
  std::vector<Slice> slices;
  /// What was alive as the step began, and each allocation and release in it.
  std::vector<Holding> held;
  std::vector<Holding> changes;
};

struct Step {
  int optimizer = 0;
  /// The losses of the backward passes since the last step.
  std::vector<double> losses;
  std::vector<Gradient> gradients;
  bool skipped = false;
  double scale = 1;
  /// The time since the last step, less what the audit itself took.
  double seconds = 0;
  int64_t peak_bytes = 0;
  std::vector<Values> values;
  /// The outermost regions that have returned.
  int regions = 0;
  Profile profile;
};

using Entry = std::variant<Setup, Parameter, Site, Overflow, Decision, Step>;

}  // namespace mezzo::audit_record
