package cuda

import "fmt"

// dealing hands a grid of items to a block's threads, in rounds. Neighbouring threads take
// neighbours along the grid's first axis. Where `abreast` threads divide that axis, each thread
// keeps to a few rows and columns, and the C compiler computes their addresses only once.
type dealing struct {
	along, across int
	abreast       int // 0 if the items are dealt in one sequence
}

// dealOut puts at most `most` threads abreast.
func dealOut(along, across, most int) dealing {
	inSequence, inRows := dealing{along, across, 0}, dealing{along, across, min(along&-along, most)}
	if inRows.abreast >= min(8, along) && 4*inRows.rounds() <= 5*inSequence.rounds() {
		return inRows
	}
	return inSequence
}

func (d dealing) rounds() int {
	if d.abreast == 0 {
		return ceilDiv(d.along*d.across, threads)
	}
	return d.along / d.abreast * ceilDiv(d.across, threads/d.abreast)
}

// keepsRow reports whether each thread stays on one row of the grid.
func (d dealing) keepsRow() bool { return d.abreast*d.across <= threads && d.abreast > 0 }

// splitsInto reports whether the rounds can be taken n at a time, with each group in whole columns or within one.
func (d dealing) splitsInto(n int) bool {
	if d.abreast == 0 {
		return d.rounds()%n == 0
	}
	rows := ceilDiv(d.across, threads/d.abreast)
	return rows%n == 0 || n%rows == 0 && d.rounds()%n == 0
}

// freshAddresses returns the share of a thread's rounds that start a new row or column.
func (d dealing) freshAddresses() float64 {
	if d.abreast == 0 {
		return 1
	}
	columns := d.along / d.abreast
	return min(1, float64(min(columns, d.rounds()/columns))/float64(d.rounds())+0.1)
}

// split returns the thread's item in a round, not clamped, as a part that depends on the thread and one that does not.
func (d dealing) split(round string) (own, common [2]string) {
	if d.abreast == 0 {
		along, across, _ := d.spell(round)
		return [2]string{along, across}, [2]string{"0", "0"}
	}
	deep := threads / d.abreast
	rows := ceilDiv(d.across, deep)
	return [2]string{fmt.Sprintf("threadIdx.x %% %d", d.abreast), fmt.Sprintf("threadIdx.x / %d", d.abreast)},
		[2]string{fmt.Sprintf("%s / %d * %d", round, rows, d.abreast), fmt.Sprintf("%s %% %d * %d", round, rows, deep)}
}

// spell returns the thread's item in a round, clamped to the grid, and whether it is in the grid.
func (d dealing) spell(round string) (along, across, inside string) {
	if d.abreast == 0 {
		item := fmt.Sprintf("(%s * Threads + (int)threadIdx.x)", round)
		along, across = fmt.Sprintf("%s %% %d", item, d.along), fmt.Sprintf("%s / %d", item, d.along)
		reach := ceilDiv(d.rounds()*threads, d.along)
		return along, clamped(across, reach, d.across), below(across, reach, d.across)
	}
	deep := threads / d.abreast
	rows := ceilDiv(d.across, deep)
	along = fmt.Sprintf("%s / %d * %d + (int)threadIdx.x %% %[3]d", round, rows, d.abreast)
	across = fmt.Sprintf("%s %% %d * %d + (int)(threadIdx.x %% Threads) / %d", round, rows, deep, d.abreast)
	return along, clamped(across, rows*deep, d.across), below(across, rows*deep, d.across)
}
