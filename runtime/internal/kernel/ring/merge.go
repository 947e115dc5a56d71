package ring

// A merger yields the samples of many runs in time order. It is a binary heap
// of runs, written out because it is on the path of every record.
type merger struct {
	heap   []run
	serial uint64
	latest uint64
	// late counts the samples that came after a later one had been passed on.
	late uint64
}

func (r *run) before(other *run) bool {
	return r.time < other.time || r.time == other.time && r.serial < other.serial
}

func (m *merger) add(r run) {
	m.serial++
	r.serial = m.serial
	m.heap = append(m.heap, r)
	for i := len(m.heap) - 1; i > 0; {
		parent := (i - 1) / 2
		if !m.heap[i].before(&m.heap[parent]) {
			break
		}
		m.heap[i], m.heap[parent] = m.heap[parent], m.heap[i]
		i = parent
	}
}

// release passes on every sample up to the time horizon, or until visit fails.
func (m *merger) release(horizon uint64, visit Visitor) error {
	for len(m.heap) > 0 && m.heap[0].time <= horizon {
		first := &m.heap[0]
		if first.time < m.latest {
			m.late++
		} else {
			m.latest = first.time
		}
		length := recordLength(first.samples)
		err := visit(first.cpu, first.samples[samplePayload:length:length])
		if first.samples = first.samples[length:]; len(first.samples) > 0 {
			first.time = sampleTime(first.samples)
		} else {
			first.block.release()
			last := len(m.heap) - 1
			*first, m.heap[last] = m.heap[last], run{}
			m.heap = m.heap[:last]
		}
		// Most often the same run is still the first.
		if n := len(m.heap); n > 1 && first.time >= m.heap[1].time || n > 2 && first.time >= m.heap[2].time {
			m.sinkFirst()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) sinkFirst() {
	for i := 0; ; {
		child := 2*i + 1
		if child >= len(m.heap) {
			return
		}
		if child+1 < len(m.heap) && m.heap[child+1].before(&m.heap[child]) {
			child++
		}
		if !m.heap[child].before(&m.heap[i]) {
			return
		}
		m.heap[i], m.heap[child] = m.heap[child], m.heap[i]
		i = child
	}
}
