package pamconf

import "math"

// Difference is how two runs of a stack can end differently for one login.
type Difference struct {
	OnlyFirst  bool // the first may let in a login that the second refuses
	OnlySecond bool
}

// Compare runs the stack twice, side by side. The lines for which known returns true give its two results. Any other
// module could return anything, but the same in both runs.
func (s Stack) Compare(known func(Line) ([2]Result, bool)) (d Difference) {
	for end := range s.walk(set{{}: true}, known) {
		d.OnlyFirst = d.OnlyFirst || end[0].verdict == admit && end[1].verdict != admit
		d.OnlySecond = d.OnlySecond || end[1].verdict == admit && end[0].verdict != admit
	}
	return d
}

type verdict int

const (
	undecided verdict = iota
	admit
	refuse
)

// run is how far libpam has got with a stack.
type run struct {
	verdict verdict
	skip    int // steps still to be jumped over, or toEnd
}

const toEnd = math.MaxInt

// set holds each state that the two runs can be in. There are few, however many ways lead to them.
type set map[[2]run]bool

func (s Stack) walk(states set, known func(Line) ([2]Result, bool)) set {
	for _, line := range s {
		if line.Control == "substack" {
			states = line.Sub.walkAsOneStep(states, known)
			continue
		}
		next := set{}
		for _, results := range line.results(known) {
			first, second := line.Action(results[0]), line.Action(results[1])
			for runs := range states {
				next[[2]run{runs[0].after(results[0], first), runs[1].after(results[1], second)}] = true
			}
		}
		states = next
	}
	ends := set{}
	for runs := range states {
		ends[[2]run{runs[0].ended(), runs[1].ended()}] = true
	}
	return ends
}

// walkAsOneStep walks a substack, which "done", "die" and jumps cannot leave.
func (s Stack) walkAsOneStep(states set, known func(Line) ([2]Result, bool)) set {
	next := set{}
	for outer := range states {
		inner := outer
		for i := range inner {
			if outer[i].skip > 0 {
				inner[i].skip, outer[i] = toEnd, outer[i].skipped()
			}
		}
		for end := range s.walk(set{inner: true}, known) {
			next[[2]run{{end[0].verdict, outer[0].skip}, {end[1].verdict, outer[1].skip}}] = true
		}
	}
	return next
}

// results are those of the line's module that its control tells apart.
func (l Line) results(known func(Line) ([2]Result, bool)) [][2]Result {
	if results, is := known(l); is {
		return [][2]Result{results}
	}
	switch l.Module {
	case "pam_permit.so":
		return [][2]Result{{Success, Success}}
	case "pam_deny.so":
		return [][2]Result{{anyOther, anyOther}}
	}
	all := [][2]Result{{Success, Success}}
	for result := range l.actions() {
		if result != expired && (result != Ignored || l.Module != "pam_unix.so") { // pam_unix always has an opinion
			all = append(all, [2]Result{result, result})
		}
	}
	return all
}

func (r run) after(result Result, action Action) run {
	if r.skip > 0 {
		return r.skipped()
	}
	switch action {
	case OK, Done:
		if r.verdict != refuse && result == Success {
			r.verdict = admit
		} else {
			r.verdict = refuse
		}
	case Bad, Die:
		r.verdict = refuse
	case "reset":
		r.verdict = undecided
	default:
		r.skip = min(action.jump(), toEnd-1)
	}
	if action == Die || action == Done && r.verdict == admit {
		r.skip = toEnd
	}
	return r
}

func (r run) skipped() run {
	if r.skip != toEnd {
		r.skip--
	}
	return r
}

// ended refuses after a jump past the end, as libpam does.
func (r run) ended() run {
	if r.skip > 0 && r.skip != toEnd {
		return run{verdict: refuse}
	}
	return run{verdict: r.verdict}
}
