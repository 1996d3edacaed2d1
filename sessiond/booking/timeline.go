package booking

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"

	"github.com/gpu-sessiond/gpu-sessiond/sessiond/api"
)

// timeline is a calendar sorted by GPU and by time. Finding room in it takes one walk along each GPU,
// so a long queue can be planned anew at each change.
type timeline struct {
	ground Ground
	tracks []*track
	byGPU  map[GPU]*track
	byUser map[api.UID][]*Booking
	pools  map[demand][][]*track // a long queue has few different demands
}

// demand is what decides the pools of a request that names no GPUs.
type demand struct {
	needs api.Needs
	count int
}

// track is the times at which one GPU is taken, in order.
type track struct {
	gpu       GPU
	model     api.Model
	periods   []period
	openEnded bool     // it has had an open-ended run's period
	rolling   *Booking // the open-ended run that it is under, if any
}

// period is in Unix seconds.
type period struct {
	start, end        int64
	id                api.BookingID
	queued, openEnded bool
}

func periodOf(b *Booking) period {
	if b.Begun() { // see Booking.overlaps
		return period{math.MinInt64, b.End.Unix(), b.ID, false, b.Rolling}
	}
	return period{b.Start.Unix(), b.End.Unix(), b.ID, b.State == api.Queued, b.Rolling}
}

// timeline points into c.Bookings. It can find room for any of them, and for a request that names the GPUs given.
func (c Calendar) timeline(g Ground, named ...GPU) *timeline {
	return c.timelineUpTo(math.MaxInt, g, named)
}

// timelineUpTo leaves out the waiters of later turns.
func (c Calendar) timelineUpTo(turn int, g Ground, named []GPU) *timeline {
	t := &timeline{
		ground: g, byGPU: map[GPU]*track{}, byUser: map[api.UID][]*Booking{}, pools: map[demand][][]*track{},
	}
	t.addTracks(g.GPUs)
	t.addTracks(named)
	for i := range c.Bookings {
		t.addTracks(c.Bookings[i].GPUs)
		t.addTracks(c.Bookings[i].Want.Named)
	}
	for i := range c.Bookings {
		if b := &c.Bookings[i]; b.Turn <= turn {
			t.byUser[b.UID] = append(t.byUser[b.UID], b)
			t.enter(b)
		}
	}
	return t
}

func (t *timeline) addTracks(gpus []GPU) {
	for _, gpu := range gpus {
		if t.byGPU[gpu] == nil {
			t.byGPU[gpu] = &track{gpu: gpu, model: t.ground.Models[gpu]}
			t.tracks = append(t.tracks, t.byGPU[gpu])
		}
	}
}

func (b *Booking) takes(gpu GPU) bool {
	return !b.Nested && b.Start.Before(b.End) && (b.Want.Exclusive || gpu.In(b.GPUs))
}

func (t *timeline) enter(b *Booking) {
	for _, track := range t.tracks {
		if p := periodOf(b); b.takes(track.gpu) {
			track.periods = slices.Insert(track.periods, track.firstFrom(p.start), p)
			if track.openEnded = track.openEnded || b.Rolling; b.rolls() {
				track.rolling = b
			}
		}
	}
}

func (t *timeline) remove(b *Booking) {
	for _, track := range t.tracks {
		if b.takes(track.gpu) {
			i := track.firstFrom(periodOf(b).start)
			i += slices.IndexFunc(track.periods[i:], func(p period) bool { return p.id == b.ID })
			track.periods = slices.Delete(track.periods, i, i+1)
		}
	}
}

func (t *track) firstFrom(start int64) int {
	return sort.Search(len(t.periods), func(i int) bool { return t.periods[i].start >= start })
}

// firstOpenTo is the first start that b may have on the track at all. Nobody knows how long an open-ended run takes,
// so it never goes in a gap before a waiter.
func (t *track) firstOpenTo(b *Booking) int64 {
	if b.Rolling {
		for _, p := range slices.Backward(t.periods) {
			if p.queued && p.id != b.ID {
				return p.end
			}
		}
	}
	return math.MinInt64
}

// followsOpenEnded reports whether an open-ended run would have one of the GPUs before b, were b to start then.
func (t *timeline) followsOpenEnded(b *Booking, start time.Time, gpus []GPU) bool {
	return slices.ContainsFunc(gpus, func(gpu GPU) bool {
		track := t.byGPU[gpu]
		return track.openEnded && slices.ContainsFunc(track.periods[:track.firstFrom(start.Unix())],
			func(p period) bool { return p.openEnded && p.id != b.ID })
	})
}

// move gives one of the calendar's bookings another place.
func (t *timeline) move(b *Booking, start, end time.Time, gpus []GPU) {
	t.remove(b)
	b.Start, b.End, b.GPUs = start, end, gpus
	t.enter(b)
}

// cursor walks along a track once.
type cursor struct {
	ahead []period
	free  int64 // the first start that is not known to be taken
}

// advance finds the first start from from on at which the track has room for b.
func (c *cursor) advance(b *Booking, from int64) {
	ahead, free, length := c.ahead, max(c.free, from), int64(time.Duration(b.Want.Length)/time.Second)
	fixed, until := !b.Want.Until.IsZero(), b.Want.Until.Unix()
	for ; len(ahead) > 0; ahead = ahead[1:] {
		if fixed && ahead[0].start >= until || !fixed && ahead[0].start >= free+length {
			break
		}
		if ahead[0].id != b.ID {
			free = max(free, ahead[0].end)
		}
	}
	c.ahead, c.free = ahead, free
}

// earliest finds the first start, a multiple of step, at which b fits. It looks no further than limit, if that is set.
func (t *timeline) earliest(b *Booking, step time.Duration, limit time.Time) (first time.Time, _ []GPU) {
	var best selection
	for _, pool := range t.poolsFor(b.Want) {
		start, s := t.earliestIn(pool, b, step, limit)
		if s.gpus != nil && start.Before(first) || s.beats(best) && (best.gpus == nil || start.Equal(first)) {
			first, best = start, s
		}
	}
	return first, best.gpus
}

func (t *timeline) earliestIn(pool []*track, b *Booking, step time.Duration, limit time.Time) (time.Time, selection) {
	tracks, needed := pool, b.Want.Count
	if b.Want.Exclusive {
		tracks, needed = t.tracks, len(t.tracks)
	}
	cursors, frees := make([]cursor, len(tracks)), make([]int64, len(tracks))
	for i, track := range tracks {
		cursors[i] = cursor{track.periods, track.firstOpenTo(b)}
	}
	last, seconds := int64(math.MaxInt64), int64(step/time.Second)
	if limit = cmp.Or(limit, b.Want.Until); !limit.IsZero() {
		last = limit.Unix() - 1
	}
	for from := later(t.ground.Now, b.Want.At).Unix(); needed <= len(tracks); {
		if from = (from + seconds - 1) / seconds * seconds; from > last {
			break
		}
		for i := range cursors {
			cursors[i].advance(b, from)
			frees[i] = cursors[i].free
		}
		if slices.Sort(frees); frees[needed-1] > from {
			from = frees[needed-1]
			continue
		}
		start := time.Unix(from, 0).UTC()
		if own := t.ownAround(b, start); !withinLimit(*b, start, own) { // until one of those ends
			from = slices.MinFunc(own, func(x, y Booking) int { return x.End.Compare(y.End) }).End.Unix()
			continue
		}
		offers := make([]offer, 0, 8) // on the stack, for most machines
		for i, track := range tracks {
			if cursors[i].free == from && slices.Contains(pool, track) {
				offers = append(offers, t.offer(b, track, start))
			}
		}
		return start, cheapest(offers, b.Want.Count)
	}
	return time.Time{}, selection{}
}

// poolsFor is Want.pools, as tracks.
func (t *timeline) poolsFor(w Want) (pools [][]*track) {
	key := demand{w.Needs, w.Count}
	if known, is := t.pools[key]; is && w.Named == nil {
		return known
	}
	for _, gpus := range w.pools(t.ground) {
		var pool []*track
		for _, gpu := range gpus {
			pool = append(pool, t.byGPU[gpu])
		}
		pools = append(pools, pool)
	}
	if w.Named == nil {
		t.pools[key] = pools
	}
	return pools
}

// ownAround returns the other bookings of b's user that count towards its limit, were it to start then.
func (t *timeline) ownAround(b *Booking, start time.Time) (own []Booking) {
	if b.Limits.MaxGPUs == 0 {
		return nil
	}
	end := b.Want.endFrom(start)
	for _, other := range t.byUser[b.UID] {
		if other.ID != b.ID && other.overlaps(start, end) {
			own = append(own, *other)
		}
	}
	return own
}

// offer says what it would cost to give b a track's GPU from start on.
func (t *timeline) offer(b *Booking, track *track, start time.Time) offer {
	var c cost
	switch nuisance := t.nuisance(b, track); {
	case nuisance == cutsOff:
		c[costCutoff] = 1
	case start.After(t.ground.Now):
		c[costLater] = nuisance
	default:
		c[costNow] = nuisance
	}
	return b.Want.offer(track.gpu, track.model, c)
}

// cutsOff is the worst nuisance: the GPU is taken from an open-ended run.
const cutsOff = 4

// nuisance ranks a GPU by what giving it to b would cost others. The user's own process counts for it,
// since they mean to go on with that; but a run is new work, and wants an empty card.
func (t *timeline) nuisance(b *Booking, track *track) int {
	switch mine, others := t.ground.held(track.gpu, b.UID); {
	case track.rolling != nil && track.rolling.UID == b.UID && b.Rolling: // it waits for that run, and blocks no more
		return 0
	case track.rolling != nil:
		return cutsOff
	case others || track.gpu.In(t.ground.Busy):
		return 3
	case mine && b.Run:
		return 2
	case mine:
		return 0
	}
	return 1
}

// pick returns the GPUs that b would get from start to end, or nil if it does not fit.
func (t *timeline) pick(b Booking, start, end time.Time) []GPU {
	b.Want.At, b.Want.Until = start, end
	_, gpus := t.earliest(&b, time.Second, earlier(end, later(start, t.ground.Now).Add(time.Second)))
	return gpus
}

// firstRoom is where a waiter belongs. If there is no room, as before a fixed end, it waits without a place.
func (t *timeline) firstRoom(b *Booking) (start, end time.Time, gpus []GPU) {
	if start, gpus = t.earliest(b, time.Second, time.Time{}); gpus == nil {
		return b.Want.Until, b.Want.Until, nil
	}
	return start, b.Want.endFrom(start), gpus
}
