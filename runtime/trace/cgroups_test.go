package trace

import (
	"testing"

	"github.com/ktrace/ktrace/bpf/cctest"
	"github.com/ktrace/ktrace/bpf/object"
)

func TestCgroupSetAgreesWithC(t *testing.T) {
	values := cctest.Values{cctest.Offset("kt_pid_set", "cgroups"): object.FollowedBytes, "KT_CGROUP_BUCKET_BITS": cgroupBucketBits}
	cctest.Struct[cgroupSet](values, "kt_cgroup_set", "chosen", "decided", "early")
	cctest.Agree(t, values, "follow.h")
}
