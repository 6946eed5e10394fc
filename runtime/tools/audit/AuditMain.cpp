// mezzo-audit: shows what 16 bits change in a converted program, and where.

#include "Audit.h"
#include "Descriptor.h"
#include "Errors.h"
#include "OutputFile.h"
#include "Outputs.h"
#include "Process.h"
#include "Text.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>

using namespace mezzo::audit;

namespace {

constexpr int ExitUnsafe = 1;
constexpr int ExitUnclear = 2;

void writeOutputs(const Options &Asked, const std::string &Json,
                  const std::string &Page) {
  if (Asked.JsonFile == "-")
    std::cout << Json;
  else if (Asked.JsonFile)
    writeFile(*Asked.JsonFile, Json);
  if (Asked.HtmlFile)
    writeFile(*Asked.HtmlFile, Page);
}

Report auditOrWriteFailure(const Options &Asked) {
  try {
    return auditProgram(Asked);
  } catch (const std::exception &Error) {
    writeOutputs(Asked, jsonFailure(Error.what()), htmlFailure(Error.what()));
    if (Asked.TraceFile)
      writeFile(*Asked.TraceFile, traceFailure(Error.what()));
    throw;
  }
}

int auditAndReport(const Options &Asked) {
  const bool PrintsJson = Asked.JsonFile == "-";
  if (Asked.JsonFile && !PrintsJson)
    requireWritable(*Asked.JsonFile);
  if (Asked.HtmlFile)
    requireWritable(*Asked.HtmlFile);
  if (Asked.TraceFile)
    requireWritable(*Asked.TraceFile);
  mezzo::run::openStandardStreams();
  catchInterrupts();

  const Report Audit = auditOrWriteFailure(Asked);
  (PrintsJson ? std::cerr : std::cout) << terminalReport(Audit) << std::flush;
  writeOutputs(Asked, jsonReport(Audit), htmlPage(Audit));
  if (Asked.TraceFile)
    writeFile(*Asked.TraceFile, traceReport(Audit));
  if (Audit.verdict() == Verdict::Safe)
    return 0;
  return Audit.verdict() == Verdict::Unsafe ? ExitUnsafe : ExitUnclear;
}

} // namespace

int main(int Count, char **Words) {
  try {
    const Options Asked = parseArguments({Words + 1, Words + Count});
    int Status = 0;
    if (Asked.WantsHelp)
      std::cout << Usage;
    else if (Asked.WantsVersion)
      std::cout << "mezzo-audit " MEZZO_VERSION "\n";
    else
      Status = auditAndReport(Asked);
    if (!std::cout.flush())
      throw AuditError("cannot write to stdout");
    return Status;
  } catch (const CLI::ParseError &Error) {
    std::cerr << "mezzo-audit: " << Error.what() << "\n\n" << Usage;
  } catch (const std::exception &Error) {
    std::cerr << "mezzo-audit: " << printable(Error.what()) << '\n';
  } catch (const Interrupted &By) {
    // The program and its folder are gone by now.
    std::signal(By.Signal, SIG_DFL);
    std::raise(By.Signal);
  }
  return ExitUnclear;
}
