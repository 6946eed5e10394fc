# For the test of mezzo-audit's page.
name: mezzo-browser
channels:
  - conda-forge
  - nodefaults
dependencies:
  - firefox
  - geckodriver
  - selenium
  - fonts-conda-forge
  - alsa-lib
  - dbus
  - gtk3
