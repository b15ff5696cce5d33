package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
)

// ticks is the unit of times in /proc, per second.
const ticks = 100

// usage is what some processes have used together.
type usage struct {
	residentMB, peakMB float64
	cpuSeconds         float64
	// ageSeconds is that of the youngest.
	ageSeconds float64
}

func readUsage(pids ...int) (usage, error) {
	var u usage
	for i, pid := range pids {
		dir := "/proc/" + strconv.Itoa(pid)
		resident, err := procBytes(dir+"/status", "VmRSS")
		if err != nil {
			return u, err
		}
		peak, err := procBytes(dir+"/status", "VmHWM")
		if err != nil {
			return u, err
		}
		stat, err := procNumbers(dir + "/stat")
		if err != nil {
			return u, err
		}
		uptime, err := procNumbers("/proc/uptime")
		if err != nil {
			return u, err
		}
		const userTime, systemTime, startTime = 11, 12, 19
		if len(stat) <= startTime || len(uptime) == 0 {
			return u, fmt.Errorf("%s/stat or /proc/uptime is too short", dir)
		}
		u.residentMB, u.peakMB = u.residentMB+resident/1e6, u.peakMB+peak/1e6
		u.cpuSeconds += (stat[userTime] + stat[systemTime]) / ticks
		if age := uptime[0] - stat[startTime]/ticks; i == 0 || age < u.ageSeconds {
			u.ageSeconds = age
		}
	}
	return u, nil
}

// resetPeak sets a process's peak back to its present size.
func resetPeak(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}

// procNumbers returns the fields after the program's name, if there is one. Letters count as zero.
func procNumbers(path string) ([]float64, error) {
	data, err := os.ReadFile(path)
	text := string(data)
	var numbers []float64
	for field := range strings.FieldsSeq(text[strings.LastIndexByte(text, ')')+1:]) {
		n, _ := strconv.ParseFloat(field, 64)
		numbers = append(numbers, n)
	}
	return numbers, err
}

func procValue(path, key string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(string(data)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value), nil
		}
	}
	return "", fmt.Errorf("%s has no %s", path, key)
}

func procBytes(path, key string) (float64, error) {
	value, err := procValue(path, key)
	if err != nil {
		return 0, err
	}
	n, err := strconv.ParseFloat(strings.TrimSuffix(value, " kB"), 64)
	return n * 1024, err
}
