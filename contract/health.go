package contract

// PulseVariable names the socket on which a child that has no health page of its own is to serve one.
const PulseVariable = "MUSTER_PULSE_SOCKET"

// CheckingMark starts the line that the check of containerd's databases prints before it opens each. If the
// check then fails, that file is damaged. A failure before any such line is the check's own.
const CheckingMark = "checking "

// The pages of figures on that socket. The scheduler shares its process, and so needs one of its own.
const (
	MetricsPath          = "/metrics"
	SchedulerMetricsPath = "/metrics/scheduler"
)

// RuntimeSocketVariable tells the kubelet's cAdvisor where containerd is, for which the kubelet has no flag.
const RuntimeSocketVariable = "MUSTER_RUNTIME_SOCKET"
