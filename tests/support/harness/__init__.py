"""What the pytest suites share: where the build is, and how programs are run on this machine and in the lab."""
