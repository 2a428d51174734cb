package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/nnc-compiler/nnc"
)

const logHeader = "step,epoch,loss,lr,eval_loss,accuracy\n"

// stepLog writes the CSV file of --log. It opens the file at the first step, so a run
// that cannot start leaves an old log alone.
type stepLog struct {
	path   string // "" for no log
	from   int64  // steps done before this run
	failed func() // called after a write fails

	file    *os.File
	held    *nnc.Progress // the last step, whose evaluation may still come
	rows    []byte        // whole rows that are not written yet
	flushed time.Time
	err     error
}

func (l *stepLog) step(p nnc.Progress) {
	if l.path == "" || l.err != nil {
		return
	}
	if l.held == nil {
		l.held, l.flushed = new(nnc.Progress), time.Now()
		l.err = l.open()
	} else if l.appendHeld(); len(l.rows) > 1<<16 || time.Since(l.flushed) > time.Second {
		l.flush()
	}
	if *l.held = p; l.err != nil {
		l.failed()
	}
}

func (l *stepLog) evaluated(p nnc.Progress) {
	if l.held != nil && l.held.Step == p.Step && p.Eval != nil {
		l.held.Eval = p.Eval
	}
}

// open keeps the rows up to the step that the run resumes from, and drops those that it will repeat.
func (l *stepLog) open() (err error) {
	if l.file, err = os.OpenFile(l.path, os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return err
	}
	var keep int64
	if info, err := l.file.Stat(); err != nil {
		return err
	} else if info.Mode().IsRegular() {
		for lines := bufio.NewReader(l.file); l.from > 0; {
			line, err := lines.ReadString('\n')
			if keep == 0 && line != "" && line != logHeader {
				return errors.New("it is not a log of nnc train; name another file")
			}
			first, _, _ := strings.Cut(line, ",")
			if step, _ := strconv.ParseInt(first, 10, 64); err != nil || step > l.from {
				break
			}
			keep += int64(len(line))
		}
		if _, err := l.file.Seek(keep, io.SeekStart); err != nil {
			return err
		}
		if err := l.file.Truncate(keep); err != nil {
			return err
		}
	}
	if keep == 0 {
		l.rows = append(l.rows, logHeader...)
	}
	return nil
}

func (l *stepLog) appendHeld() {
	p, evalLoss, accuracy := l.held, "", ""
	if p.Eval != nil {
		if evalLoss = fmt.Sprintf("%.9g", p.Eval.Loss); p.Eval.HasAccuracy {
			accuracy = fmt.Sprintf("%.9g", p.Eval.Accuracy)
		}
	}
	l.rows = fmt.Appendf(l.rows, "%d,%d,%.9g,%.9g,%s,%s\n", p.Step, p.Epoch, p.Loss, p.LearningRate, evalLoss, accuracy)
}

func (l *stepLog) flush() {
	_, l.err = l.file.Write(l.rows)
	l.rows, l.flushed = l.rows[:0], time.Now()
}

func (l *stepLog) close() error {
	if l.file != nil {
		if l.err == nil {
			l.appendHeld()
			l.flush()
		}
		l.err = errors.Join(l.err, l.file.Close())
	}
	if l.err != nil {
		return fmt.Errorf("writing the log %s: %w", l.path, l.err)
	}
	return nil
}
