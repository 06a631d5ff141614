"""Why a job hangs, from its flight recorder dumps. docs/hang.md gives the method."""
