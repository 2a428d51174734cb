package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/nnc-compiler/nnc"
)

// How often progress is shown.
const (
	barInterval   = 100 * time.Millisecond
	lineInterval  = 10 * time.Second
	epochInterval = time.Second // between the lines of epochs, in a run of more than fewEpochs
	fewEpochs     = 100
)

// meter shows training's progress: a bar on a terminal, plain lines elsewhere, and a line for each epoch.
type meter struct {
	out   io.Writer
	now   func() time.Time
	width int // of the terminal, or 0
	drawn bool

	start, shown, epochShown time.Time
	firstStep                int64
	perStep                  time.Duration // from the first step to the last
	sinceShown, inEpoch      mean
}

// mean is a mean loss, weighted by rows.
type mean struct{ sum, rows float64 }

func (m *mean) add(p nnc.Progress) {
	m.sum, m.rows = m.sum+p.Loss*float64(p.Rows), m.rows+float64(p.Rows)
}

func (m *mean) take() float64 {
	value := m.sum / m.rows
	*m = mean{}
	return value
}

func newMeter(out io.Writer, now func() time.Time) *meter {
	m := &meter{out: out, now: now}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		m.width, _, _ = term.GetSize(int(file.Fd())) // it fails for what is not a terminal
	}
	return m
}

// step records a step. With evaluated, the line of an epoch waits for the call of epoch.
func (m *meter) step(p nnc.Progress, evaluated bool) {
	now := m.now()
	if m.start.IsZero() { // compiling came before this, and would spoil the rate
		m.start, m.shown, m.firstStep = now, now, p.Step
	}
	if p.Step > m.firstStep {
		m.perStep = now.Sub(m.start) / time.Duration(p.Step-m.firstStep)
	}
	m.sinceShown.add(p)
	m.inEpoch.add(p)
	switch {
	case p.EndOfEpoch && !evaluated:
		m.epoch(p)
	case m.width > 0 && now.Sub(m.shown) >= barInterval:
		const cells = 20
		full := int(cells * float64(p.Step) / float64(p.Steps))
		line := "[" + strings.Repeat("#", full) + strings.Repeat("-", cells-full) + "] " + m.status(p, now, m.sinceShown.take())
		m.print("\r" + line[:min(len(line), m.width-1)] + "\x1b[K")
		m.drawn, m.shown = true, now
	case m.width == 0 && now.Sub(m.shown) >= lineInterval:
		m.print(m.status(p, now, m.sinceShown.take()) + "\n")
		m.shown = now
	}
}

func (m *meter) epoch(p nnc.Progress) {
	now, loss := m.now(), m.inEpoch.take()
	if p.Epochs > fewEpochs && p.Step < p.Steps && now.Sub(m.epochShown) < epochInterval {
		return
	}
	m.clear()
	m.print(m.status(p, now, loss) + scoreText(p.Eval) + "\n")
	m.shown, m.epochShown, m.sinceShown = now, now, mean{}
}

func (m *meter) status(p nnc.Progress, now time.Time, loss float64) string {
	text := fmt.Sprintf("epoch %d/%d  step %d/%d  loss %.4g", p.Epoch, p.Epochs, p.Step, p.Steps, loss)
	// Losses come in bursts, so a very short time says nothing about the rate.
	if elapsed := now.Sub(m.start); elapsed >= barInterval && p.Step > m.firstStep {
		rate, decimals := float64(p.Step-m.firstStep)/elapsed.Seconds(), 0
		if rate < 10 {
			decimals = 2
		}
		text += fmt.Sprintf("  %.*f steps/s", decimals, rate)
		if left := min(float64(p.Steps-p.Step)/rate, 1e9); left >= 1 {
			text += fmt.Sprintf("  %v left", time.Duration(left)*time.Second)
		}
	}
	return text
}

func (m *meter) clear() {
	if m.drawn {
		m.print("\r\x1b[K")
		m.drawn = false
	}
}

func (m *meter) print(text string) { _, _ = io.WriteString(m.out, text) } // training goes on without its display

func scoreText(e *nnc.Evaluation) string {
	switch {
	case e == nil:
		return ""
	case e.HasAccuracy:
		return fmt.Sprintf("  eval loss %.4g  accuracy %.4f", e.Loss, e.Accuracy)
	}
	return fmt.Sprintf("  eval loss %.4g", e.Loss)
}
