package engine

import "sync/atomic"

const (
	crowd        = 9   // calls in flight, from which it pays to spare the GPU's time and not each call's own
	crowdedCalls = 100 // of a plan, that must meet a crowd before it is compiled for one
)

// crowding is a plan's second form, whose kernels give the same bits.
type crowding struct {
	calls atomic.Int64
	form  atomic.Pointer[plan] // nil until it is compiled
}

// formFor returns the form of p for a call that has its lane. No call waits for the second one.
func (ls *lanes) formFor(p *plan) *plan {
	device, precompiles := ls.root.Device.(precompiler)
	if len(ls.turns) < crowd || !precompiles || !p.Target.IsGPU() {
		return p
	}
	if form := p.crowding.form.Load(); form != nil {
		return form
	}
	if p.crowding.calls.Add(1) == crowdedCalls {
		ls.background(func(closed error) {
			if closed != nil {
				return
			}
			if err := p.compileCrowded(device); err != nil {
				ls.root.Logf("calls side by side keep the kernels of a lone call, since those for a busy GPU could not be made: %v", err)
			}
		})
	}
	return p
}

func (p *plan) compileCrowded(device precompiler) (err error) {
	defer catch(&err, "compiling")
	c := *p.code
	c.Plan = new(*p.Plan)
	c.Crowded = true
	if c.load, err = device.Precompile(c.Plan); err == nil {
		p.crowding.form.Store(&plan{code: &c, rung: p.rung, first: p})
	}
	return err
}
