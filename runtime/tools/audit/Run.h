// One run of the program, and all that its runtime recorded.
#pragma once

#include "CommandLine.h"
#include "audit/record.h"

namespace mezzo::audit {

namespace record = audit_record;

struct Run {
  enum class End { AfterLastStep, ByItself, Failed, Stalled };

  bool broke() const { return Ending == End::Failed || Ending == End::Stalled; }
  /// As in "exited with status 3 after 2 steps", with the end of its output.
  std::string describeEnd() const;
  std::vector<int> skippedSteps() const;

  End Ending = End::AfterLastStep;
  std::string Cause;
  std::string LastOutput;
  bool HasRuntime = false;

  record::Setup Setup;
  std::vector<record::Parameter> Parameters;
  std::vector<record::Site> Sites;
  std::vector<record::Overflow> Overflows;
  std::vector<record::Decision> Decisions;
  std::vector<record::Step> Steps;
};

/// \p Name is for the progress line. Throws AuditError only if the run cannot
/// start, or does not do as it is asked.
Run runProgram(const Options &Asked, const std::string &Name,
               const std::string &Precision, const record::Request &Request);

} // namespace mezzo::audit
