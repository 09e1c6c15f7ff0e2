package depot

import (
	"net/netip"
	"strings"
	"testing"
)

func TestForbiddenAddresses(t *testing.T) {
	for want, addresses := range map[bool]string{
		true: `169.254.169.254 169.254.170.2 fe80::1 fe80::1%eth0 ::ffff:169.254.169.254 ::169.254.169.254 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe::1
			fd00:ec2::254 fd00:ec2::23 fd20:ce::254 168.63.129.16 100.100.100.200 192.0.0.192 0.0.0.0 :: 224.0.0.1 ff02::1 255.255.255.255`,
		false: `127.0.0.1 ::1 10.0.0.1 192.168.1.1 100.64.0.1 169.253.0.1 192.0.2.1 2001:db8::1 fd12::1 64:ff9b::c000:201`,
	} {
		for address := range strings.FieldsSeq(addresses) {
			if Forbidden(netip.MustParseAddr(address)) != want {
				t.Errorf("%s: want %t", address, want)
			}
		}
	}
}

func TestAddressesThatAreNotPublic(t *testing.T) {
	for want, addresses := range map[bool]string{
		true: `169.254.169.254 168.63.129.16 127.0.0.1 ::1 10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 198.19.0.1 240.0.0.1 0.1.2.3 192.0.2.1
			fd12::1 fec0::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::1`,
		false: `11.0.0.1 172.32.0.1 100.128.0.1 2600::1 64:ff9b::b00:1 ::ffff:11.0.0.1`,
	} {
		for address := range strings.FieldsSeq(addresses) {
			if NotPublic(netip.MustParseAddr(address)) != want {
				t.Errorf("%s: want %t", address, want)
			}
		}
	}
}
