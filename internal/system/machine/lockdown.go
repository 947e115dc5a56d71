package machine

import "errors"

// ErrLockdown is why a kernel in lockdown=confidentiality refuses root.
var ErrLockdown = errors.New("the kernel's lockdown forbids it")

// LockdownRemedy goes with ErrLockdown.
const LockdownRemedy = "boot with lockdown=integrity or lockdown=none; /sys/kernel/security/lockdown shows the mode"
