//go:build !linux

package faults

// diskFaults has none: only Linux can change the limits of a running process.
func diskFaults() []kind { return nil }

func diskMishaps() []mishap { return nil }
