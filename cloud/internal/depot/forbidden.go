package depot

import (
	"net/netip"
	"slices"
)

// Forbidden reports whether an address is link-local, or that of a cloud's metadata
// service, in any of its forms. Private and loopback addresses are not, since registries live there.
func Forbidden(address netip.Addr) bool {
	address = plain(address)
	return (!address.IsLoopback() && !address.IsGlobalUnicast()) || within(address,
		"fd00:ec2::/32",                                                      // AWS
		"fd20:ce::254/128",                                                   // Google
		"168.63.129.16/32",                                                   // Azure
		"100.100.100.200/32",                                                 // Alibaba
		"192.0.0.192/32",                                                     // Oracle
		"fd00:c1::a9fe:a9fe/128", "fd00:42::42/128", "fd00:a9fe:a9fe::1/128", // Oracle, Scaleway, Akamai
	)
}

// NotPublic adds to Forbidden the addresses that the internet does not route.
func NotPublic(address netip.Addr) bool {
	address = plain(address)
	return Forbidden(address) || address.IsLoopback() || address.IsPrivate() || within(address,
		"0.0.0.0/8", "100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "fec0::/10",
		"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24", "2001:db8::/32", // These are for examples, and some clusters use them.
	)
}

// plain gives the IPv4 address that an IPv6 one stands for, if any.
func plain(address netip.Addr) netip.Addr {
	address = address.WithZone("").Unmap()
	switch bytes := address.As16(); {
	case address.IsLoopback():
	case within(address, "64:ff9b::/96", "64:ff9b:1::/48", "::/96"): // NAT64, and the old form of IPv4 in IPv6.
		return netip.AddrFrom4([4]byte(bytes[12:]))
	case within(address, "2002::/16"): // 6to4.
		return netip.AddrFrom4([4]byte(bytes[2:6]))
	}
	return address
}

func within(address netip.Addr, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return netip.MustParsePrefix(prefix).Contains(address) })
}
