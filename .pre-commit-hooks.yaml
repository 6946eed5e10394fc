- id: mezzo-tidy
  name: mezzo-tidy
  description: Fails if the program of a changed source has training code that is not converted.
  entry: mezzo-tidy --exit-code -j0
  args: [-p, build]
  language: system
  files: \.(cpp|cc|cxx|c\+\+|C|cu)$
  # One plan must cover all the sources.
  require_serial: true
