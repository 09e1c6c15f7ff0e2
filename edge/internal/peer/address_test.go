package peer

import "testing"

func TestPeersAreOfferedOnlyTheLAN(t *testing.T) {
	for name, wantLAN := range map[string]bool{
		"eth0": true, "enp3s0": true, "wlan0": true, "br0": true,
		"br-lan":          true,  // OpenWrt's
		"br-0123456789ab": false, // Docker's
		"docker0":         false, "cni0": false, "wg0": false, "wwan0": false,
	} {
		if isLAN := !notLAN.MatchString(name); isLAN != wantLAN {
			t.Errorf("%s counts as LAN: %t", name, isLAN)
		}
	}
}
