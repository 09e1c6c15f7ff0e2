package cluster

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
)

// leaseAllowance is a hub Lease's life, and a minute for the user's clock.
const leaseAllowance = 90 * time.Second

// LapsedHubs gives when each dead hub was last alive. With every cloudcore
// down, nobody is left to mark its nodes offline.
func LapsedHubs(now time.Time, leases ...*coordinationv1.Lease) map[string]time.Time {
	lapsed := map[string]time.Time{}
	for _, lease := range leases {
		if spec := lease.Spec; spec.HolderIdentity != nil && spec.RenewTime != nil && now.Sub(spec.RenewTime.Time) > leaseAllowance {
			lapsed[*spec.HolderIdentity] = spec.RenewTime.Time
		}
	}
	return lapsed
}
