network:
  version: 2
  ethernets:
    one: {match: {macaddress: "52:54:00:00:00:00"}, set-name: lan, dhcp4: true, dhcp4-overrides: {route-metric: 50}}
    two: {match: {name: "eth*", driver: virtio_net}}
  bonds:
    bond0: {interfaces: [two], parameters: {mode: active-backup, mii-monitor-interval: 100ms}}
  vlans:
    v7:
      id: 7
      link: bond0
      addresses: [192.0.2.5/24, "2001:db8::5/64"]
      nameservers: {addresses: [192.0.2.53], search: [example.test]}
      routes: [{to: default, via: 192.0.2.1, metric: 5, table: 7, on-link: true}]
      routing-policy: [{from: 192.0.2.0/24, table: 7}]
