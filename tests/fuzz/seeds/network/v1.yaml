version: 1
config:
  - {type: physical, name: eth0, mac_address: "52:54:00:00:00:00", mtu: 9000}
  - {type: physical, name: eth1}
  - {type: bond, name: bond0, bond_interfaces: [eth0, eth1], params: {bond-mode: 802.3ad, bond-miimon: 100}}
  - {type: vlan, name: bond0.7, vlan_link: bond0, vlan_id: 7}
  - type: bridge
    name: br0
    bridge_interfaces: [bond0.7]
    params: {bridge_stp: off, bridge_fd: 1}
    subnets:
      - {type: static, address: 192.0.2.5, netmask: 255.255.255.0, gateway: 192.0.2.1, routes: [{network: 10.0.0.0/8, gateway: 192.0.2.2}]}
      - {type: dhcp6}
  - {type: nameserver, address: [192.0.2.53], search: [example.test]}
