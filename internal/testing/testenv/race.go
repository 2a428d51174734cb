//go:build race

package testenv

func init() { RaceDetector = true }
